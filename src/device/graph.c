#include "device/graph.h"

#include "device/gpu.h"

#include <stdlib.h>

/* The capture is on a stream of its own, since the caller's may be the default one, which cannot be captured. */
static kiln_status capture(kiln_enqueue enqueue, void *data, cu_graph *graph) {
  void *stream;
  KILN_TRY(KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  kiln_status status = KILN_CUDA(cuStreamBeginCapture, stream, CU_CAPTURE_RELAXED);
  if (status == KILN_OK) {
    status = enqueue(data, stream);
    cu_result ended = kiln_driver.cuStreamEndCapture(stream, graph);
    if (status == KILN_OK) status = kiln_driver_status(ended, "cuStreamEndCapture");
  }
  kiln_driver.cuStreamDestroy(stream);
  return status;
}

static void discard(cu_graph_exec *exec) {
  if (*exec && kiln_driver_open() == KILN_OK) kiln_driver.cuGraphExecDestroy(*exec);
  *exec = NULL;
}

kiln_status kiln_graph_record(cu_graph_exec *exec, kiln_enqueue enqueue, void *data) {
  int mode = kiln_capture_relax();
  cu_graph graph = NULL;
  cu_update_result update;
  kiln_status status = capture(enqueue, data, &graph);
  if (status == KILN_OK && *exec && kiln_driver.cuGraphExecUpdate(*exec, graph, &update) != 0) discard(exec);
  if (status == KILN_OK && !*exec) status = KILN_CUDA(cuGraphInstantiateWithFlags, exec, graph, 0);
  if (graph) kiln_driver.cuGraphDestroy(graph);
  kiln_capture_restore(mode);
  return status;
}

/* ---- A user's graph ---- */

struct kiln_graph {
  int32_t device;
  kiln_enqueue enqueue;
  void *user;
  cu_graph_exec exec; /* NULL on the CPU */
};

kiln_status kiln_graph_create(int32_t device, kiln_enqueue enqueue, void *user, kiln_graph **graph) {
  if (!enqueue || !graph) return KILN_FAIL(KILN_INVALID, "graph: the function or the result is NULL");
  kiln_visit visit;
  kiln_graph made = {device, enqueue, user};
  *graph = NULL;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_status status = device == KILN_CPU ? KILN_OK : kiln_graph_record(&made.exec, enqueue, user);
  kiln_device_leave(visit);
  KILN_TRY(status);
  *graph = malloc(sizeof made);
  if (!*graph) {
    discard(&made.exec);
    return KILN_NO_MEMORY();
  }
  **graph = made;
  return KILN_OK;
}

kiln_status kiln_graph_launch(kiln_graph *graph, void *stream) {
  if (!graph) return KILN_FAIL(KILN_INVALID, "the graph is NULL");
  if (!graph->exec) return graph->enqueue(graph->user, stream);
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(graph->device, &visit));
  kiln_status status = KILN_CUDA(cuGraphLaunch, graph->exec, stream);
  kiln_device_leave(visit);
  return status;
}

void kiln_graph_destroy(kiln_graph *graph) {
  if (graph) discard(&graph->exec);
  free(graph);
}

/* ---- The latest graphs of one sequence ---- */

void kiln_graphs_init(kiln_graphs *graphs) { *graphs = (kiln_graphs){.mutex = KILN_MUTEX_INIT}; }

void kiln_graphs_clear(kiln_graphs *graphs) {
  for (int i = 0; i < KILN_RECENT_GRAPHS; i++) discard(&graphs->recent[i].exec);
}

/* NULL for a key that is not among the latest, which then takes the oldest one's place. */
static kiln_recent_graph *recall(kiln_graphs *graphs, kiln_hash key) {
  for (int i = 0; i < KILN_RECENT_GRAPHS; i++)
    if (kiln_hash_equal(graphs->recent[i].key, key)) return &graphs->recent[i];
  kiln_recent_graph *oldest = &graphs->recent[graphs->oldest];
  oldest->key = key, oldest->recorded = false;
  graphs->oldest = (graphs->oldest + 1) % KILN_RECENT_GRAPHS;
  return NULL;
}

static kiln_status replay(kiln_recent_graph *graph, kiln_enqueue enqueue, void *data, void *stream) {
  if (!graph->recorded) KILN_TRY(kiln_graph_record(&graph->exec, enqueue, data));
  graph->recorded = true;
  return KILN_CUDA(cuGraphLaunch, graph->exec, stream);
}

kiln_status kiln_graphs_launch(kiln_graphs *graphs, kiln_hash key, kiln_enqueue enqueue, void *data, void *stream) {
  kiln_mutex_lock(&graphs->mutex);
  kiln_recent_graph *graph = recall(graphs, key);
  kiln_status status = graph ? replay(graph, enqueue, data, stream) : KILN_OK;
  kiln_mutex_unlock(&graphs->mutex);
  return graph ? status : enqueue(data, stream);
}
