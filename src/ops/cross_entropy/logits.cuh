/* A row's loss and its gradient, for the kernels that compute either or both. With z for the capped logits,
 *
 *     grad_z = on_lse * exp(z - lse) - spread * weight - (on_target, at the target). */
#ifndef KILN_OPS_CROSS_ENTROPY_LOGITS_CUH
#define KILN_OPS_CROSS_ENTROPY_LOGITS_CUH

#include "ops/cross_entropy/params.cuh"
#include "ops/rows/walk.cuh"

enum { X, TARGET, WEIGHT };

DEVICE i64 target_of(const row_walk *walk) {
  return load_integer(address_of(walk->p, TARGET, walk->row, 0), DTYPE_OF(TARGET), 0);
}

DEVICE bool is_class(const row_walk *walk, i64 target) { return target >= 0 && target < walk->p->width; }

DEVICE float weight_of(const row_walk *walk, i64 target) {
  return PRESENT(WEIGHT) && is_class(walk, target) ? get_element(walk->p, WEIGHT, 0, target) : 1;
}

/* The usual call gets a loop of its own, since an instruction that is switched off still takes its turn. */
DEVICE bool is_plain(const cross_entropy_params *params) { return params->softcap == 0 && params->smoothing == 0; }

/* A capped logit over the cap. */
DEVICE float squash(const cross_entropy_params *params, float x) {
  if (PRECISE) return tanhf(x * params->inverse_softcap);
  return 1 - 2 * fast_reciprocal(1 + fast_exp2(x * (2 * LOG2_E * params->inverse_softcap)));
}

/* ---- The loss ---- */

/* A row's totals: those of add_exponentials(), and two that only label smoothing needs. */
enum { PEAK, EXPONENTIALS, WEIGHTED_LOGITS, WEIGHTS, TOTALS };

DEVICE void add_piece(const cross_entropy_params *params, const row_walk *walk, int v, bool plain, float *totals) {
  float z[VECTOR], weight[VECTOR];
  get(walk, X, v, z);
  if (!plain && params->softcap > 0) FOR_ELEMENTS(i, v) z[i] = params->softcap * squash(params, z[i]);
  add_exponentials(totals, z, piece_length(v));
  if (plain || params->smoothing == 0) return;
  get(walk, WEIGHT, v, weight);
  float logits = 0, weights = 0;
  FOR_ELEMENTS(i, v) {
    logits += PRESENT(WEIGHT) ? weight[i] * z[i] : z[i];
    weights += weight[i];
  }
  totals[WEIGHTED_LOGITS] += logits, totals[WEIGHTS] += weights;
}

DEVICE void total_row(const cross_entropy_params *params, row_walk *walk, float *totals) {
  totals[PEAK] = lowest_peak(), totals[EXPONENTIALS] = totals[WEIGHTED_LOGITS] = totals[WEIGHTS] = 0;
  if (is_plain(params)) {
    FOR_PIECES(walk, v) add_piece(params, walk, v, true, totals);
  } else {
    FOR_PIECES(walk, v) add_piece(params, walk, v, false, totals);
  }
  row_sum_exponentials(walk, totals, WEIGHTS + PRESENT(WEIGHT));
}

DEVICE float lse_of(const float *totals) { return totals[PEAK] + logf(totals[EXPONENTIALS]); }

DEVICE float mean_weight_of(const row_walk *walk, const float *totals) {
  return PRESENT(WEIGHT) ? totals[WEIGHTS] * walk->p->inverse_width : 1;
}

/* `chosen` is the target's logit, before the cap, and `weight` is the target's. */
DEVICE float loss_of(const cross_entropy_params *params, const row_walk *walk, const float *totals, i64 target,
                     float chosen, float weight) {
  if (params->softcap > 0) chosen = params->softcap * squash(params, chosen);
  float lse = lse_of(totals), surprise = totals[PEAK] - chosen + logf(totals[EXPONENTIALS]);
  float smoothing = params->smoothing, loss = weight * ((1 - smoothing) * surprise + params->z_loss * lse * lse);
  if (smoothing > 0)
    loss += smoothing * (mean_weight_of(walk, totals) * lse - totals[WEIGHTED_LOGITS] * walk->p->inverse_width);
  return target == params->ignore_index ? 0 : is_class(walk, target) ? loss : not_a_number();
}

/* ---- The gradient ---- */

typedef struct {
  i64 target;
  float lse, on_lse, on_target, spread;
} factors;

/* `grad` is the gradient of the row's loss. */
DEVICE factors factors_of(const cross_entropy_params *params, const row_walk *walk, i64 target, float lse, float grad,
                          float mean_weight) {
  factors f = {target, lse, 0, 0, 0};
  float smoothing = params->smoothing, weight = weight_of(walk, target);
  if (!is_class(walk, target)) grad = not_a_number();
  f.on_target = grad * (1 - smoothing) * weight;
  f.on_lse = f.on_target + grad * (2 * params->z_loss * lse * weight + smoothing * mean_weight);
  f.spread = grad * smoothing * walk->p->inverse_width;
  return f;
}

/* Turns `length` logits into their gradients. The target is at `place` among them, if that is below `length`. */
DEVICE void differentiate(const cross_entropy_params *params, factors f, float *z, const float *weight, int length,
                          u64 place, bool plain) {
  float ratio[VECTOR] = {0};
  bool capped = !plain && params->softcap > 0;
  if (capped) FOR_LENGTH(i, length) z[i] = params->softcap * (ratio[i] = squash(params, z[i]));
  FOR_LENGTH(i, length) z[i] = f.on_lse * exponential(z[i] - f.lse);
  if (!plain) FOR_LENGTH(i, length) z[i] -= f.spread * (PRESENT(WEIGHT) ? weight[i] : 1);
  if (place < (u64)length) FOR_LENGTH(i, length) z[i] -= (int)place == i ? f.on_target : 0;
  if (capped) FOR_LENGTH(i, length) z[i] *= 1 - ratio[i] * ratio[i];
  if (!plain && f.target == params->ignore_index) FOR_LENGTH(i, length) z[i] = 0;
}

DEVICE void differentiate_piece(const cross_entropy_params *params, const row_walk *walk, factors f, int v, bool plain,
                                int out, bool at_target) {
  float z[VECTOR], weight[VECTOR] = {0};
  get(walk, X, v, z);
  if (!plain) get(walk, WEIGHT, v, weight);
  u64 place = at_target ? (u64)f.target - (u64)piece_column(&walk->mine, v) : VECTOR;
  differentiate(params, f, z, weight, piece_length(v), place, plain);
  put(walk, out, v, z);
}

/* Writes the gradient to the operand `out`. Without `at_target`, the target's element is left for the caller to mend.
 */
DEVICE void differentiate_row(const cross_entropy_params *params, row_walk *walk, factors f, int out, bool at_target) {
  if (is_plain(params) && f.target != params->ignore_index) {
    WRITE_PIECES(walk, v) differentiate_piece(params, walk, f, v, true, out, at_target);
  } else {
    WRITE_PIECES(walk, v) differentiate_piece(params, walk, f, v, false, out, at_target);
  }
}

#endif
