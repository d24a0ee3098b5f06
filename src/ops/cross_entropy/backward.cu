/* The gradient of cross entropy. The forward pass has left the log-sum-exp, so there is nothing to reduce:
 *
 *     grad_z = on_lse * exp(z - lse) - spread * weight - (on_target, at the target). */
#include "ops/cross_entropy/logits.cuh"

enum { LSE = WEIGHT + 1, GRAD_LOSSES, TOTAL_WEIGHT, GRAD_X };

typedef struct {
  i64 target;
  float lse, on_lse, on_target, spread;
} factors;

DEVICE factors factors_of(const cross_entropy_params *params, const row_walk *walk) {
  const row_params *p = walk->p;
  factors f = {target_of(walk), get_element(p, LSE, walk->row, 0), 0, 0, 0};
  float grad = get_element(p, GRAD_LOSSES, walk->row, 0), smoothing = params->smoothing;
  float total_weight = params->total_weight ? *params->total_weight : 1;
  float mean_weight = PRESENT(WEIGHT) ? *params->weight_sum * p->inverse_width : 1, weight = weight_of(walk, f.target);
  grad = PRECISE ? grad / total_weight : grad * fast_reciprocal(total_weight);
  if (!is_class(walk, f.target)) grad = not_a_number();
  f.on_target = grad * (1 - smoothing) * weight;
  f.on_lse = f.on_target + grad * (2 * params->z_loss * f.lse * weight + smoothing * mean_weight);
  f.spread = grad * smoothing * p->inverse_width;
  return f;
}

DEVICE void differentiate_piece(const cross_entropy_params *params, const row_walk *walk, factors f, int v,
                                bool plain) {
  float z[VECTOR], ratio[VECTOR] = {0}, weight[VECTOR] = {0}, grad[VECTOR];
  bool capped = !plain && params->softcap > 0;
  get(walk, X, v, z);
  if (!plain) get(walk, WEIGHT, v, weight);
  if (capped) FOR_ELEMENTS(i, v) z[i] = params->softcap * (ratio[i] = squash(params, z[i]));
  FOR_ELEMENTS(i, v) grad[i] = f.on_lse * exponential(z[i] - f.lse) - f.spread * (PRESENT(WEIGHT) ? weight[i] : 1);
  u64 place = (u64)f.target - (u64)piece_column(&walk->mine, v);
  if (place < (u64)piece_length(v)) FOR_ELEMENTS(i, v) grad[i] -= (int)place == i ? f.on_target : 0;
  if (capped) FOR_ELEMENTS(i, v) grad[i] *= 1 - ratio[i] * ratio[i];
  if (f.target == params->ignore_index) FOR_ELEMENTS(i, v) grad[i] = 0;
  put(walk, GRAD_X, v, grad);
}

KERNEL(cross_entropy_backward, cross_entropy_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) {
    factors f = factors_of(&params, &walk);
    if (is_plain(&params)) {
      WRITE_PIECES(&walk, v) differentiate_piece(&params, &walk, f, v, true);
    } else {
      WRITE_PIECES(&walk, v) differentiate_piece(&params, &walk, f, v, false);
    }
  }
}
