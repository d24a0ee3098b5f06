/* Replaying a sequence of launches as one CUDA graph. The device must have been entered. */
#ifndef KILN_DEVICE_GRAPH_H
#define KILN_DEVICE_GRAPH_H

#include "base/map.h"
#include "base/system.h"
#include "device/driver.h"

/* Records what `enqueue` queues into *exec: by updating the graph already there if it can, else by making one. */
kiln_status kiln_graph_record(cu_graph_exec *exec, kiln_enqueue enqueue, void *data);

enum { KILN_RECENT_GRAPHS = 32 };

/* The latest few graphs of one sequence, which differ in sizes and addresses. Threads may share it. */
typedef struct {
  kiln_mutex mutex;
  int oldest;
  struct {
    kiln_hash key;
    cu_graph_exec exec;
  } recent[KILN_RECENT_GRAPHS];
} kiln_graphs;

void kiln_graphs_init(kiln_graphs *graphs);
void kiln_graphs_clear(kiln_graphs *graphs);

/* Launches the graph known by `key`, which must cover all that `enqueue` depends on, recording it if need be. */
kiln_status kiln_graphs_launch(kiln_graphs *graphs, kiln_hash key, kiln_enqueue enqueue, void *data, void *stream);

#endif
