/* Each row's cross entropy and its gradient, from logits that are read once and held. The gradient may take their
 * place, so the loss is left to the thread that holds the target's. */
#include "ops/cross_entropy/logits.cuh"

enum { GRAD_LOSSES = WEIGHT + 1, GRAD_X, LOSSES };

KERNEL(cross_entropy_fused, cross_entropy_params) {
  row_walk walk = {0};
  const row_params *p = &params.rows;
  start_walk(&walk, p);
  FOR_ROWS(&walk) {
    i64 target = target_of(&walk);
    float grad = PRESENT(GRAD_LOSSES) ? get_element(p, GRAD_LOSSES, walk.row, 0) : 1, totals[TOTALS];
    total_row(&params, &walk, totals);
    factors f = factors_of(&params, &walk, target, lse_of(totals), grad, mean_weight_of(&walk, totals));
    choice chosen = differentiate_row(&params, &walk, f, GRAD_X);
    if (is_class(&walk, target) ? chosen.found : leads_row(&walk))
      put_element(p, LOSSES, walk.row, 0,
                  loss_of(&params, &walk, totals, target, chosen.logit, weight_of(&walk, target)));
  }
}
