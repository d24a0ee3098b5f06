#include "ops/repack.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <string.h>

kiln_tensor kiln_mappable_scratch(kiln_job *job, const kiln_tensor *like, kiln_dtype dtype) {
  int last = like->rank - 1;
  int64_t shape[KILN_MAX_RANK];
  memcpy(shape, like->shape, sizeof shape);
  shape[last] = kiln_round_up(shape[last], 16 / kiln_dtype_size(dtype));
  return kiln_tensor_slice(kiln_job_scratch(job, dtype, like->rank, shape), last, 0, like->shape[last]);
}

const char *kiln_declines_unmappable_sizes(const kiln_call *call) {
  for (int dimension = 1; dimension < call->operation->dimension_count; dimension++) {
    if (call->size[dimension] < 1 || call->size[dimension] > KILN_MAX_MAPPED_SIZE)
      return "a size is 0, or too large for TMA";
  }
  return NULL;
}

double kiln_estimate_repacking(const kiln_call *call, const void *config) {
  (void)config;
  return 2 * kiln_streaming_time(kiln_call_bytes(call)) + kiln_call_flops(call) / 6e8;
}
