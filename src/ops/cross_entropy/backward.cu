/* The gradient of cross entropy. The forward pass has left the log-sum-exp, so there is nothing to reduce. */
#include "ops/cross_entropy/logits.cuh"

enum { LSE = WEIGHT + 1, GRAD_LOSSES, TOTAL_WEIGHT, GRAD_X };

KERNEL(cross_entropy_backward, cross_entropy_params) {
  row_walk walk = {0};
  const row_params *p = &params.rows;
  start_walk(&walk, p);
  FOR_ROWS(&walk) {
    i64 target = target_of(&walk);
    float lse = get_element(p, LSE, walk.row, 0), grad = get_element(p, GRAD_LOSSES, walk.row, 0);
    float total_weight = params.total_weight ? *params.total_weight : 1;
    float mean_weight = PRESENT(WEIGHT) ? *params.weight_sum * p->inverse_width : 1;
    grad = PRECISE ? grad / total_weight : grad * fast_reciprocal(total_weight);
    differentiate_row(&params, &walk, factors_of(&params, &walk, target, lse, grad, mean_weight), GRAD_X, true);
  }
}
