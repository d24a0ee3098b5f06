/* Which operator a chunk's products get.
 *
 * Long products that follow one another hold the GPU at its power limit, where the operator that moves the fewest bytes
 * leaves the highest clock. Neither the cost model nor a sweep, which times one product in bursts, can see that. */
#include "base/integer.h"
#include "layers/loss/loss.h"
#include "ops/gemm/gemm.h"
#include "ops/gemm/sm90.h"

#include <string.h>

/* Large tiles, in pairs that share their loads of b. The first hides its epilogue, which pays while K is short. */
static const gemm_knobs in_turns = {128, 192, 2, GEMM_PING_PONG, 2, 1, 1, 0};
static const gemm_knobs together = {128, 256, 2, GEMM_TOGETHER, 2, 1, 1, 0};

enum { SHORT_K = 2048 };
static const double least_flops = 1e11, least_busy = 0.75;

/* The share of the SMs' time that goes into the result, and not into its edges or an idle end. */
static double busy_share(const kiln_call *call, const gemm_knobs *k) {
  int64_t m = call->size[GEMM_M], n = call->size[GEMM_N], rows = (int64_t)k->tile_m * k->cluster_m;
  int64_t tiles = kiln_ceil_div(m, rows) * kiln_ceil_div(n, k->tile_n), pairs = call->target->sm_count / k->cluster_m;
  return (double)(m * n) / (double)(kiln_round_up(tiles, pairs) * rows * k->tile_n);
}

static kiln_operator if_it_suits(const kiln_call *call, const gemm_knobs *k) {
  for (int i = 0; i < kiln_family_operator_count(&kiln_gemm_sm90); i++) {
    kiln_operator op = kiln_family_operator(&kiln_gemm_sm90, i);
    if (memcmp(op.config, k, sizeof *k) == 0 && !kiln_operator_declines(op, call) && busy_share(call, k) >= least_busy)
      return op;
  }
  return (kiln_operator){0};
}

static kiln_operator prefer_frugal(const kiln_call *call) {
  kiln_operator op = {0};
  if (kiln_call_flops(call) < least_flops || call->options.determinism == KILN_BATCH_INVARIANT) return op;
  if (call->size[GEMM_K] <= SHORT_K) op = if_it_suits(call, &in_turns);
  return op.family ? op : if_it_suits(call, &together);
}

kiln_status kiln_loss_multiply(kiln_job *job, const kiln_gemm_args *gemm) {
  if (!kiln_tensor_present(&gemm->out)) return KILN_OK;
  return kiln_job_call_preferring(job, &kiln_gemm_operation, &gemm->header, prefer_frugal);
}
