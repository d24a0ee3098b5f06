/* Adds values[0] to the word at `out`. */
#include "ptx/thread.cuh"

KERNEL(add, probe_params) {
  if (thread_index() == 0) *(int *)params.out += params.values[0];
}
