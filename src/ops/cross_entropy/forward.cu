/* Each row's cross entropy, from one pass over its logits. */
#include "ops/cross_entropy/logits.cuh"

enum { LOSSES = WEIGHT + 1, LSE };

/* The totals after those of add_exponentials(), which only label smoothing needs. */
enum { WEIGHTED_LOGITS = 2, WEIGHTS };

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

DEVICE void score_row(const cross_entropy_params *params, row_walk *walk) {
  const row_params *p = walk->p;
  i64 target = target_of(walk);
  bool scores = leads_row(walk) && is_class(walk, target);
  piece at_target = {{0}}; /* unpacked only after the pass, so that nothing waits for it */
  if (scores) at_target = load_piece(p, X, address_of(p, X, walk->row, target), 1);
  float chosen, weight = scores ? weight_of(walk, target) : 0;

  float totals[4] = {lowest_peak(), 0, 0, 0};
  if (is_plain(params)) {
    FOR_PIECES(walk, v) add_piece(params, walk, v, true, totals);
  } else {
    FOR_PIECES(walk, v) add_piece(params, walk, v, false, totals);
  }
  row_sum_exponentials(walk, totals, 3 + PRESENT(WEIGHT));
  if (!leads_row(walk)) return;

  unpack_piece(&chosen, X, at_target, 1);
  if (params->softcap > 0) chosen = params->softcap * squash(params, chosen);
  float log_sum = logf(totals[1]), lse = totals[0] + log_sum, smoothing = params->smoothing;
  float loss = weight * ((1 - smoothing) * (totals[0] - chosen + log_sum) + params->z_loss * lse * lse);
  float mean_weight = PRESENT(WEIGHT) ? totals[WEIGHTS] * p->inverse_width : 1;
  if (smoothing > 0) loss += smoothing * (mean_weight * lse - totals[WEIGHTED_LOGITS] * p->inverse_width);
  put_element(p, LOSSES, walk->row, 0, target == params->ignore_index ? 0 : scores ? loss : not_a_number());
  put_element(p, LSE, walk->row, 0, lse);
}

KERNEL(cross_entropy_forward, cross_entropy_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) score_row(&params, &walk);
}
