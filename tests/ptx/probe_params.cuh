/* The parameters of every test kernel. probe_load() puts this file before the kernel's own. */
#ifndef TESTS_PTX_PROBE_PARAMS_CUH
#define TESTS_PTX_PROBE_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  tensor_map maps[3];
  const void *in;
  void *out;
  int values[4];
} probe_params;

#endif
