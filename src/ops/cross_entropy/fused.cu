/* Each row's cross entropy and its gradient, from logits that are read once and held.
 *
 * Instructions set the pace as much as memory does, so neither pass looks for the target. The thread that holds it
 * reads it beforehand, since the gradient may take the logits' place, and afterwards writes the loss and that one
 * element. */
#include "ops/cross_entropy/logits.cuh"

enum { GRAD_LOSSES = WEIGHT + 1, GRAD_X, LOSSES };

DEVICE bool holds_column(const row_walk *walk, i64 column) {
  share first = share_of(walk, walk->row, 0);
  i64 place = (i64)((u64)(column - first.column) % SWEEP);
  bool in_piece = column >= first.column && place < VECTOR && column - place + VECTOR <= walk->p->width;
  return row_is_real(walk) && (in_piece || (EDGES && column == first.edge_column));
}

DEVICE void score_row(const cross_entropy_params *params, row_walk *walk) {
  const row_params *p = walk->p;
  i64 target = target_of(walk);
  bool holds_target = is_class(walk, target) && holds_column(walk, target);
  float chosen[VECTOR] = {holds_target ? get_element(p, X, walk->row, target) : 0}, totals[TOTALS];
  float grad = PRESENT(GRAD_LOSSES) ? get_element(p, GRAD_LOSSES, walk->row, 0) : 1;

  total_row(params, walk, totals);
  factors f = factors_of(params, walk, target, lse_of(totals), grad, mean_weight_of(walk, totals));
  differentiate_row(params, walk, f, GRAD_X, false);
  if (is_class(walk, target) ? !holds_target : !leads_row(walk)) return;

  float weight[VECTOR] = {weight_of(walk, target)};
  put_element(p, LOSSES, walk->row, 0, loss_of(params, walk, totals, target, chosen[0], weight[0]));
  differentiate(params, f, chosen, weight, 1, 0, false);
  if (holds_target) put_element(p, GRAD_X, walk->row, target, chosen[0]);
}

KERNEL(cross_entropy_fused, cross_entropy_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) score_row(&params, &walk);
}
