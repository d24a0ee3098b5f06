/* A manifest lists the calls to tune and compile ahead of time, each in the words of problem.h:
 *
 *     {"version": 1, "calls": ["gemm M=1..4096 N=4096 K=4096", "attention B=1 S=128..2048 D=64 causal=1"]}
 */
#ifndef KILN_DISPATCH_MANIFEST_H
#define KILN_DISPATCH_MANIFEST_H

#include "base/json.h"
#include "base/system.h"
#include "operator/problem.h"

#include <stdatomic.h>

/* Gives an array of strings, which the caller passes to json_decref(). */
kiln_status kiln_manifest_read(const char *path, json_t **calls);

/* Remembers a context's calls. Threads may share it. */
typedef struct {
  char *path; /* the manifest that is kept up to date, or NULL */
  kiln_mutex mutex;
  json_t *calls; /* an object, whose keys are the calls in order */
  atomic_bool warned;
} kiln_recorder;

kiln_status kiln_recorder_open(kiln_recorder *recorder, const char *path);
void kiln_recorder_close(kiln_recorder *recorder);
void kiln_recorder_add(kiln_recorder *recorder, const kiln_problem *problem);

/* Adds the calls to those already in the manifest at `path`, if there is one. */
kiln_status kiln_recorder_save(kiln_recorder *recorder, const char *path);

#endif
