/* The cost model of the Hopper GEMM. It counts an SM's cycles. */
#include "ops/gemm/sm90.h"
#include "ops/layout.h"

#include <math.h>

double kiln_gemm_sm90_estimate(const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  double m = k->tile_m, n = k->tile_n, sms = call->target->sm_count, blocks = (double)(plan.tiles * plan.cluster);

  /* A step along K waits for the slower of the tensor cores and L2. */
  double l2_bytes_per_cycle = fmin(64, 48 * sms / fmin(blocks, sms));
  double step = fmax(m * n / 32 + 0.15 * (m + n), (m / k->cluster_n + n / k->cluster_m) * 128 / l2_bytes_per_cycle);
  double products = step * ceil((double)plan.steps / k->split_k);
  double work = kiln_dtype_size(args->out.dtype) + 2 * kiln_dtype_size(args->c.dtype) + (args->activation ? 6 : 0);
  if (k->swap != (args->out.strides[2] != 1)) work += 12;
  double epilogue = 400 + m * n * work / 64 / k->split_k + (k->split_k > 1 ? 1000 + m * n / 8 : 0);

  double each = k->schedule != GEMM_TOGETHER ? fmax(products, (products + epilogue) / 2) : products + epilogue;
  double cycles = products + epilogue + (ceil(blocks / sms) - 1) * each + (plan.cluster > 1 ? 500 : 0);
  return hypot(cycles / 1600, kiln_streaming_time(kiln_call_bytes(call)) / 2) + 1;
}
