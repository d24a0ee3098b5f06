/* Pools the valid tokens of a sequence, a sequence to a block. LANES threads span a strip of channels, VECTOR each. The
 * block's groups of them take turns at the tokens, and then meet in shared memory, in a fixed order. */
#include "ops/pool/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

/* The values of kiln_pooling. */
enum { MEAN, MAX, FIRST, LAST };

enum {
  GROUPS = THREADS / LANES,
  STRIP = LANES * VECTOR,
  IN_FLIGHT = VECTOR > 2 ? 32 / VECTOR : 16, /* tokens whose loads overlap */
};

/* What some valid tokens come to. */
typedef struct {
  i64 count, token; /* the latter, whose values these are */
  float values[VECTOR];
} part;

typedef struct {
  part parts[THREADS];
  float squares[THREADS / WARP];
} block_memory;
STATIC_ASSERT(sizeof(block_memory) <= SHARED_BYTES, "shared memory");

DEVICE void merge(part *whole, const part *more) {
  if (!more->count) return;
  bool replaces = !whole->count || (POOLING == FIRST && more->token < whole->token) ||
                  (POOLING == LAST && more->token > whole->token);
  UNROLL for (int i = 0; i < VECTOR; i++) {
    float value = more->values[i];
    if (POOLING == MEAN)
      whole->values[i] += value;
    else if (replaces || (POOLING == MAX && (value > whole->values[i] || value != value)))
      whole->values[i] = value;
  }
  if (replaces) whole->token = more->token;
  whole->count += more->count;
}

DEVICE part pool_own_tokens(const pool_params *p, i64 sequence, i64 channel) {
  part own = {0};
  for (i64 first = thread_index() / LANES; first < p->length; first += (i64)IN_FLIGHT * GROUPS) {
    part tokens[IN_FLIGHT];
    u8 flags[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      i64 token = min_i64(first + (i64)i * GROUPS, p->length - 1);
      load_run(tokens[i].values, p->x.data, DTYPE, sequence * p->x.sequence + token * p->x.token, p->x.channel, channel,
               VECTOR);
      flags[i] = MASKED ? ((const u8 *)p->mask.data)[sequence * p->mask.sequence + token * p->mask.token] : 1;
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      tokens[i].token = first + (i64)i * GROUPS;
      tokens[i].count = flags[i] && tokens[i].token < p->length;
      merge(&own, &tokens[i]);
    }
  }
  return own;
}

/* The whole block takes part. The first group gets the results, and any other thread zeros. */
DEVICE part pool_strip(const pool_params *p, i64 sequence, i64 channel) {
  part *parts = ((block_memory *)shared_memory())->parts, own = {0}, whole = {0};
  if (channel < p->width) own = pool_own_tokens(p, sequence, channel);
  block_sync();
  parts[thread_index()] = own;
  block_sync();
  for (int thread = thread_index(); thread_index() < LANES && thread < THREADS; thread += LANES)
    merge(&whole, &parts[thread]);
  if (POOLING == MEAN && whole.count) UNROLL for (int i = 0; i < VECTOR; i++) whole.values[i] /= (float)whole.count;
  return whole;
}

DEVICE void pool_sequence(const pool_params *p, i64 sequence) {
  int offset = thread_index() % LANES * VECTOR;
  float squares = 0, length = 1;
  part pooled = {0};
  if (NORMALIZE) {
    for (i64 strip = 0; strip < p->width; strip += STRIP) {
      pooled = pool_strip(p, sequence, strip + offset);
      UNROLL for (int i = 0; i < VECTOR; i++) squares += pooled.values[i] * pooled.values[i];
    }
    squares = threads_sum(squares, THREADS, ((block_memory *)shared_memory())->squares);
    length = sqrtf(squares < 1e-24F ? 1e-24F : squares);
  }
  for (i64 strip = 0; strip < p->width; strip += STRIP) {
    i64 channel = strip + offset;
    if (!NORMALIZE || p->width > STRIP) pooled = pool_strip(p, sequence, channel);
    if (thread_index() >= LANES || channel >= p->width) continue;
    UNROLL for (int i = 0; i < VECTOR; i++) {
      store_float(p->out.data, OUT_DTYPE, sequence * p->out.sequence + (channel + i) * p->out.channel,
                  pooled.values[i] / length);
    }
  }
}

KERNEL(pool_tokens, pool_params) {
  await_previous_kernel();
  for (i64 sequence = block_index(); sequence < params.sequences; sequence += block_count())
    pool_sequence(&params, sequence);
}
