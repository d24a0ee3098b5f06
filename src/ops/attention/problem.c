/* Describing a checked call to kernels, and counting its work. */
#include "base/integer.h"
#include "ops/attention/attention.h"

#include <math.h>

attention_tensor kiln_attention_tensor(kiln_tensor tensor) {
  const int64_t *strides = tensor.strides;
  bool in_pieces = tensor.rank == 4 && tensor.shape[3] % 8 == 0 && kiln_tensor_vectorizable(&tensor, 3);
  int64_t token = tensor.shape[1] == 1 ? 0 : strides[1]; /* so that the rest of its tile is aligned as it is */
  return (attention_tensor){tensor.data, strides[0], token, strides[2], strides[3], tensor.dtype, in_pieces};
}

static int reach(int64_t side) { return (int)(side < 0 ? ATTENTION_MAX_LENGTH : kiln_min(side, ATTENTION_MAX_LENGTH)); }

attention_problem kiln_attention_problem(const kiln_attention_args *args) {
  const double log2_e = 1 / log(2);
  const kiln_tensor *q = &args->q, *key_offsets = &args->cu_seqlens_k;
  return (attention_problem){
      .q = kiln_attention_tensor(*q),
      .k = kiln_attention_tensor(args->k),
      .v = kiln_attention_tensor(args->v),
      .out = kiln_attention_tensor(args->out),
      .lse = kiln_attention_tensor(kiln_tensor_transpose(args->lse, 1, 2)),
      .mask = kiln_attention_tensor(args->mask),
      .score_mask = kiln_attention_tensor(kiln_tensor_transpose(args->score_mask, 1, 2)),
      .query_offsets = kiln_attention_tensor(args->cu_seqlens_q),
      .key_offsets = kiln_attention_tensor(kiln_tensor_present(key_offsets) ? *key_offsets : args->cu_seqlens_q),
      .batches = q->shape[0],
      .spans = kiln_tensor_present(&args->cu_seqlens_q) ? (int)args->cu_seqlens_q.shape[0] + 1 : 0,
      .queries = (int)q->shape[1],
      .keys = (int)args->k.shape[1],
      .heads = (int)q->shape[2],
      .key_heads = (int)args->k.shape[2],
      .group = (int)kiln_max(q->shape[2] / kiln_max(args->k.shape[2], 1), 1),
      .head_size = (int)q->shape[3],
      .left = reach(args->window_left),
      .right = args->causal ? 0 : reach(args->window_right),
      .exact_scale = args->scale,
      .exact_softcap = args->softcap,
      .scale = (float)args->scale,
      .softcap = (float)args->softcap,
      .gain = (float)(args->scale * log2_e),
      .cap_gain = args->softcap > 0 ? (float)(2 * log2_e * args->scale / args->softcap) : 0,
  };
}

static double triangle(double side) { return side > 0 ? side * side / 2 : 0; }

/* The area of the scores that lie more than `distance` before their query's position. */
static double area_before(double queries, double keys, double distance) {
  return triangle(keys - distance) - triangle(keys - distance - queries) - triangle(-distance) +
         triangle(-distance - queries);
}

double kiln_attention_pairs(const attention_problem *problem) {
  double sequences = fmax(problem->spans - 2, 1), queries = problem->queries / sequences;
  double keys = problem->keys / sequences;
  double area =
      area_before(queries, keys, -fmin(problem->right, queries)) - area_before(queries, keys, problem->left + 1.0);
  return area * sequences * (double)problem->batches * problem->heads;
}

int64_t kiln_attention_slots(const attention_problem *problem, int tokens, int tile) {
  return problem->spans ? tokens / tile + problem->spans : kiln_ceil_div(tokens, tile);
}
