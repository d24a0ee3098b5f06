/* Each row's cross entropy, from one pass over its logits. */
#include "ops/cross_entropy/logits.cuh"

enum { LOSSES = WEIGHT + 1, LSE };

DEVICE void score_row(const cross_entropy_params *params, row_walk *walk) {
  const row_params *p = walk->p;
  i64 target = target_of(walk);
  bool scores = leads_row(walk) && is_class(walk, target);
  piece at_target = {{0}}; /* unpacked only after the pass, so that nothing waits for it */
  if (scores) at_target = load_piece(p, X, address_of(p, X, walk->row, target), 1);
  float chosen, weight = scores ? weight_of(walk, target) : 0, totals[TOTALS];

  total_row(params, walk, totals);
  if (!leads_row(walk)) return;
  unpack_piece(&chosen, X, at_target, 1);
  put_element(p, LOSSES, walk->row, 0, loss_of(params, walk, totals, target, chosen, weight));
  put_element(p, LSE, walk->row, 0, lse_of(totals));
}

KERNEL(cross_entropy_forward, cross_entropy_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) score_row(&params, &walk);
}
