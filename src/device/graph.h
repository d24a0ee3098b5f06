/* Replaying a sequence of launches as one CUDA graph. The device must have been entered. */
#ifndef KILN_DEVICE_GRAPH_H
#define KILN_DEVICE_GRAPH_H

#include "base/map.h"
#include "base/system.h"
#include "device/driver.h"

/* Records what `enqueue` queues into *exec: by updating the graph already there if it can, else by making one. */
kiln_status kiln_graph_record(cu_graph_exec *exec, kiln_enqueue enqueue, void *data);

enum { KILN_RECENT_GRAPHS = 32 };

typedef struct {
  kiln_hash key;
  cu_graph_exec exec;
  bool recorded; /* until then, `exec` is NULL or was left by an earlier key */
} kiln_recent_graph;

/* The latest few graphs of one sequence, which differ in sizes and addresses. Threads may share it. */
typedef struct {
  kiln_mutex mutex;
  int oldest;
  kiln_recent_graph recent[KILN_RECENT_GRAPHS];
} kiln_graphs;

void kiln_graphs_init(kiln_graphs *graphs);
void kiln_graphs_clear(kiln_graphs *graphs);

/* Queues what `enqueue` does, all of which `key` must cover. A graph costs time and device memory, so one is recorded
 * only when a key comes again. */
kiln_status kiln_graphs_launch(kiln_graphs *graphs, kiln_hash key, kiln_enqueue enqueue, void *data, void *stream);

#endif
