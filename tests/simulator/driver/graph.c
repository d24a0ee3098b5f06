/* Graphs. One that is captured from a stream is a list of work, and its executable form is a copy of the list. */
#include "driver/driver.h"

#include <string.h>

enum { UPDATE_TOPOLOGY_CHANGED = 2 };

struct cu_graph_ {
  stream_work *nodes;
  size_t count;
};

struct cu_graph_exec_ {
  cu_graph graph;
};

cu_graph graph_create(void) { return needed(calloc(1, sizeof(struct cu_graph_))); }

void graph_add(cu_graph graph, stream_work work) {
  if (work.memory) work.memory->references++;
  if (work.launch.kernel) {
    size_t size = work.launch.kernel->entry->params_size;
    void *params = needed(aligned_alloc(_Alignof(tensor_map), kiln_round_up((i64)size, _Alignof(tensor_map))));
    work.launch.params = memcpy(params, work.launch.params, size);
    work.launch.kernel->library->references++;
  }
  graph->nodes = needed(realloc(graph->nodes, (graph->count + 1) * sizeof work));
  graph->nodes[graph->count++] = work;
}

static cu_graph graph_copy(cu_graph graph) {
  cu_graph copy = graph_create();
  for (size_t i = 0; i < graph->count; i++) graph_add(copy, graph->nodes[i]);
  return copy;
}

cu_result cuGraphDestroy(cu_graph graph) {
  LOCKED;
  if (!graph) return refuse(CU_ERROR_INVALID_VALUE, "the graph is NULL");
  for (size_t i = 0; i < graph->count; i++) {
    const stream_work *node = &graph->nodes[i];
    if (node->memory) allocation_release(node->memory);
    if (node->launch.kernel) library_release(node->launch.kernel->library);
    free(node->launch.params);
  }
  free(graph->nodes);
  free(graph);
  return 0;
}

cu_result cuGraphInstantiateWithFlags(cu_graph_exec *exec, cu_graph graph, unsigned long long flags) {
  LOCKED;
  if (!graph || flags) return refuse(CU_ERROR_INVALID_VALUE, "the graph is NULL, or its flags are not simulated");
  *exec = needed(malloc(sizeof **exec));
  (*exec)->graph = graph_copy(graph);
  return 0;
}

/* Nodes may change their arguments and kernels, but not their kinds, their devices or the memory they allocate. */
static bool same_topology(cu_graph a, cu_graph b) {
  if (a->count != b->count) return false;
  for (size_t i = 0; i < a->count; i++) {
    const stream_work *x = &a->nodes[i], *y = &b->nodes[i];
    if (x->run != y->run || x->memory != y->memory || x->launch.device != y->launch.device) return false;
    if (i && x->launch.starts_early != y->launch.starts_early) return false;
  }
  return true;
}

cu_result cuGraphExecUpdate_v2(cu_graph_exec exec, cu_graph graph, cu_update_result *result) {
  LOCKED;
  if (!exec || !graph) return refuse(CU_ERROR_INVALID_VALUE, "the graph is NULL");
  *result = (cu_update_result){same_topology(exec->graph, graph) ? 0 : UPDATE_TOPOLOGY_CHANGED, {NULL, NULL}};
  if (result->result) return refuse(CU_ERROR_GRAPH_UPDATE, "the graph's topology has changed");
  cuGraphDestroy(exec->graph);
  exec->graph = graph_copy(graph);
  return 0;
}

cu_result cuGraphLaunch(cu_graph_exec exec, void *stream) {
  LOCKED;
  int capturing = 0;
  if (!exec) return refuse(CU_ERROR_INVALID_VALUE, "the graph is NULL");
  TRY(cuStreamIsCapturing(stream, &capturing));
  if (capturing) return refuse(CU_ERROR_CAPTURE_UNSUPPORTED, "a graph is launched on a stream that is being captured");
  for (size_t i = 0; i < exec->graph->count; i++) TRY(stream_submit(stream, exec->graph->nodes[i]));
  return 0;
}

cu_result cuGraphExecDestroy(cu_graph_exec exec) {
  if (!exec) return refuse(CU_ERROR_INVALID_VALUE, "the graph is NULL");
  cuGraphDestroy(exec->graph);
  free(exec);
  return 0;
}
