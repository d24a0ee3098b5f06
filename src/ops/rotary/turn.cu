/* Rotary embedding. A thread takes two runs of VECTOR elements: VECTOR pairs to turn, or past the PAIRS, elements to
 * copy. It takes them in up to HEADS_EACH heads of a token, so that narrow vectors still keep many loads in flight. The
 * heads of a token are neighbours, so they find its angles in the cache. A VECTOR of 1 serves any strides. */
#include "ops/rotary/params.cuh"
#include "ptx/element.cuh"

enum {
  HEAD_THREADS = (HEAD_SIZE + 2 * VECTOR - 1) / (2 * VECTOR),
  HEADS_APART = (HEADS + HEADS_EACH - 1) / HEADS_EACH, /* between those of one thread */
};

typedef float head_share[2 * VECTOR];

DEVICE i64 position_of(const rotary_params *p, i64 token) {
  if (POSITIONS_DTYPE == ABSENT) return token % p->length;
  return load_integer(p->positions, POSITIONS_DTYPE, strided_offset(&p->positions_layout, token));
}

DEVICE void turn(const rotary_params *p, i64 position, int first_pair, head_share *shares) {
  bool known = position >= 0 && position < p->table_rows;
  float cosines[VECTOR], sines[VECTOR];
  UNROLL for (int i = 0; i < VECTOR; i++) cosines[i] = sines[i] = not_a_number();
  if (known) {
    load_run(cosines, p->cos.data, TABLE_DTYPE, position * p->cos.pitch, p->cos.step, first_pair, VECTOR);
    load_run(sines, p->sin.data, TABLE_DTYPE, position * p->sin.pitch, p->sin.step, first_pair, VECTOR);
  }
  UNROLL for (int h = 0; h < HEADS_EACH; h++) {
    UNROLL for (int i = 0; i < VECTOR; i++) {
      int first = INTERLEAVED ? 2 * i : i, second = first + (INTERLEAVED ? 1 : VECTOR);
      float a = shares[h][first], b = shares[h][second], sine = p->direction * sines[i];
      shares[h][first] = a * cosines[i] - b * sine;
      shares[h][second] = b * cosines[i] + a * sine;
    }
  }
}

DEVICE bool has_head(int head, int h) { return (h + 1) * HEADS_APART <= HEADS || head + h * HEADS_APART < HEADS; }

KERNEL(rotary_turn, rotary_params) {
  await_previous_kernel();
  u64 task = (u64)block_index() * THREADS + thread_index();
  int head = (int)(task / HEAD_THREADS % HEADS_APART);
  i64 token = (i64)(task / HEAD_THREADS / HEADS_APART);
  if (token >= params.tokens) return;
  int pair = (int)(task % HEAD_THREADS) * VECTOR;
  bool apart = !INTERLEAVED && pair < PAIRS;
  int first = apart ? pair : 2 * pair, second = first + (apart ? PAIRS : VECTOR);
  bool has_second = HEAD_SIZE % (2 * VECTOR) == 0 || second < HEAD_SIZE;
  i64 from = strided_offset(&params.x.tokens, token) + (i64)head * params.x.head_pitch;
  i64 to = strided_offset(&params.out.tokens, token) + (i64)head * params.out.head_pitch;

  head_share shares[HEADS_EACH] = {{0}};
  i64 position = position_of(&params, token);
  UNROLL for (int h = 0; h < HEADS_EACH; h++, from += HEADS_APART * params.x.head_pitch) {
    if (!has_head(head, h)) continue;
    load_run(shares[h], params.x.data, X_DTYPE, from, params.x.step, first, VECTOR);
    load_run(shares[h] + VECTOR, params.x.data, X_DTYPE, from, params.x.step, has_second ? second : first, VECTOR);
  }
  if (pair < PAIRS) turn(&params, position, pair, shares);
  UNROLL for (int h = 0; h < HEADS_EACH; h++, to += HEADS_APART * params.out.head_pitch) {
    if (!has_head(head, h)) continue;
    store_run(params.out.data, OUT_DTYPE, to, params.out.step, first, shares[h], VECTOR);
    if (has_second) store_run(params.out.data, OUT_DTYPE, to, params.out.step, second, shares[h] + VECTOR, VECTOR);
  }
}
