/* Top-k routing and, with a GRAD_DTYPE, its gradient. A warp takes a token, whose logits go round the lanes. Each lane
 * keeps HELD of them in registers, or with 0 reads them again as needed.
 *
 * A pick is the best logit that ranks after the pick before it, so nothing is marked as taken, and the backward pass
 * finds the same picks. They come in rounds of 32, one to a lane. */
#include "ops/moe_route/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum { WARPS = THREADS / WARP };

typedef struct {
  float logit;
  int expert;
} entry;

typedef struct {
  const route_params *p;
  i64 start; /* of its logits */
  float held[HELD + 1];
} token_row;

DEVICE int lane(void) { return thread_index() % WARP; }
DEVICE int lane_entries(const token_row *row) { return HELD ? HELD : (row->p->experts + WARP - 1) / WARP; }

/* Places past the last expert rank after every expert, and have no share of the softmax. */
DEVICE float read_logit(const token_row *row, int expert) {
  if (expert >= row->p->experts) return -infinity();
  float logit = load_float(row->p->logits.data, DTYPE, row->start + expert * row->p->logits.step);
  return logit == logit ? logit : infinity();
}

DEVICE entry entry_of(const token_row *row, int i) {
  int expert = i * WARP + lane();
  entry own = {HELD ? row->held[i] : read_logit(row, expert), expert};
  return own;
}

DEVICE bool ranks_before(entry a, entry b) { return a.logit > b.logit || (a.logit == b.logit && a.expert < b.expert); }

DEVICE entry before_all(void) {
  entry first = {infinity(), -1};
  return first;
}

DEVICE entry pick_after(const token_row *row, entry last) {
  entry best = {-infinity(), row->p->experts};
  UNROLL for (int i = 0; i < lane_entries(row); i++) {
    entry own = entry_of(row, i);
    if (ranks_before(last, own) && ranks_before(own, best)) best = own;
  }
  entry pick = {lanes_max(best.logit, WARP), 0};
  pick.expert = (int)-lanes_max(best.logit == pick.logit ? -(float)best.expert : -infinity(), WARP);
  return pick;
}

/* Makes the picks from number `first` on, and gives this lane's. */
DEVICE entry pick_round(const token_row *row, int first, entry *last) {
  entry own = {-infinity(), 0};
  ROLLED for (int i = 0; i < min_int(row->p->top_k - first, WARP); i++) {
    *last = pick_after(row, *last);
    if (lane() == i) own = *last;
  }
  return own;
}

/* A logit's share is exp(logit - largest) / total, and `mean` is that of the weights' gradients under those shares. */
typedef struct {
  float largest, total, mean;
} softmax;

DEVICE float share(const softmax *s, entry own) { return expf(own.logit - s->largest) / s->total; }

DEVICE void route(const token_row *row, i64 token) {
  const route_params *p = row->p;
  float *weights = (float *)p->weights.data + strided_offset(&p->weights.starts, token);
  i64 out = strided_offset(&p->out.starts, token);
  softmax s = {-infinity(), 0, 0};
  UNROLL for (int i = 0; i < lane_entries(row); i++) s.largest = fmaxf(s.largest, entry_of(row, i).logit);
  s.largest = lanes_max(s.largest, WARP);

  entry last = before_all(), own = last;
  ROLLED for (int first = 0; first < p->top_k; first += WARP) {
    own = pick_round(row, first, &last);
    float term = expf(own.logit - s.largest);
    if (p->normalize) s.total += term;
    if (GRAD_DTYPE && first + lane() < p->top_k) s.mean += term * weights[(first + lane()) * p->weights.step];
  }
  UNROLL for (int i = 0; i < lane_entries(row); i++) {
    if (!p->normalize) s.total += expf(entry_of(row, i).logit - s.largest);
  }
  s.total = lanes_sum(s.total, WARP);

  if (GRAD_DTYPE) {
    s.mean = lanes_sum(s.mean, WARP) / s.total;
    UNROLL for (int i = 0; i < lane_entries(row); i++) {
      entry other = entry_of(row, i);
      if (other.expert < p->experts && ranks_before(last, other))
        store_float(p->out.data, GRAD_DTYPE, out + other.expert * p->out.step,
                    p->normalize ? 0 : -share(&s, other) * s.mean);
    }
  }

  last = before_all();
  ROLLED for (int first = 0; first < p->top_k; first += WARP) {
    if (p->top_k > WARP) own = pick_round(row, first, &last); /* a lane has only its last round's */
    int k = first + lane();
    if (k < p->top_k && GRAD_DTYPE) {
      store_float(p->out.data, GRAD_DTYPE, out + own.expert * p->out.step,
                  share(&s, own) * (weights[k * p->weights.step] - s.mean));
    } else if (k < p->top_k) {
      weights[k * p->weights.step] = share(&s, own);
      ((int *)p->out.data)[out + k * p->out.step] = own.expert;
    }
  }
}

KERNEL(moe_route, route_params) {
  await_previous_kernel();
  i64 first = (i64)block_index() * WARPS + thread_index() / WARP;
  ROLLED for (i64 token = first; token < params.tokens; token += (i64)block_count() * WARPS) {
    token_row row = {&params, strided_offset(&params.logits.starts, token), {0}};
    UNROLL for (int i = 0; i < HELD; i++) row.held[i] = read_logit(&row, i * WARP + lane());
    route(&row, token);
  }
}
