/* What comes before and after sm80.cu or sm90.cu, with a block for each tile of queries of each head.
 * Before, it leaves the queries' bases and deltas, and clears the counters and, with CLEARS, the sums of grad_q.
 * After, with FINISHES, it scales those sums and rounds them into grad_q. A thread takes 8 channels at a time.
 *
 * The sums lie in pieces of up to 64 queries by PIECE channels. A piece goes by 8 channels, and then by 16 queries, for
 * which a warp has four sums in each lane. Those go lane by lane or, with INTERLEAVED, sum by sum. */
#include "ops/attention/sequence.cuh"
#include "ops/attention_backward/params.cuh"
#include "ptx/reduce.cuh"

enum {
  ROW_LANES = 8,
  PIECE_ROWS = TILE_QUERIES / ((TILE_QUERIES + 63) / 64),
  PIECE_FLOATS = PIECE_ROWS * PIECE,
  TILE_FLOATS = TILE_QUERIES * COLUMN_PIECES * PIECE
};

STATIC_ASSERT(TILE_FLOATS % (4 * THREADS) == 0, "the block clears the sums in whole passes");

typedef struct {
  i64 batch, entry;
  int head, query, start; /* the tile's first query, and its sequence's first token */
} task;

DEVICE void prepare(const backward_params *params, task t) {
  const attention_problem *p = &params->problem;
  if (thread_index() < BACKWARD_CONSUMERS) params->turns[t.entry * BACKWARD_CONSUMERS + thread_index()] = 0;
  if (thread_index() == 0 && t.entry == 0) *params->schedule.tickets = 0;
  if (t.query <= -TILE_QUERIES) return;
  const float zeros[4] = {0};
  UNROLL for (int i = 0; i < TILE_FLOATS && CLEARS; i += 4 * THREADS) {
    store_floats(params->sums, F32, t.entry * TILE_FLOATS + i + 4 * thread_index(), zeros, 4);
  }

  enum { PASSES = TILE_QUERIES * ROW_LANES / THREADS };
  float deltas[PASSES] = {0}, lse[PASSES];
  UNROLL for (int pass = 0; pass < PASSES; pass++) {
    int query = t.query + (pass * THREADS + thread_index()) / ROW_LANES, token = t.start + max_int(query, 0);
    i64 out_at = offset_of(&p->out, t.batch, token, t.head), at = offset_of(&params->grad.out, t.batch, token, t.head);
    lse[pass] = load_float(p->lse.data, F32, offset_of(&p->lse, t.batch, token, t.head));
    UNROLL for (int piece = 0; piece < COLUMN_PIECES; piece++) {
      float out[8], grad_out[8];
      int channel = 8 * (piece * ROW_LANES + thread_index() % ROW_LANES);
      load_channels(out, &p->out, OUT_DTYPE, out_at, channel, p->head_size);
      load_channels(grad_out, &params->grad.out, DTYPE, at, channel, p->head_size);
      UNROLL for (int i = 0; i < 8; i++) deltas[pass] += out[i] * grad_out[i];
    }
  }

  /* An infinite base gives weights of 0, for a row that is no query or that sees no key. */
  UNROLL for (int pass = 0; pass < PASSES; pass++) {
    int row = (pass * THREADS + thread_index()) / ROW_LANES;
    bool idle = t.query + row < 0 || lse[pass] == -infinity();
    float delta = lanes_sum(deltas[pass], ROW_LANES), *statistics = params->statistics + t.entry * 2 * TILE_QUERIES;
    if (thread_index() % ROW_LANES == 0) statistics[row] = idle ? infinity() : lse[pass] * (FOLDED ? LOG2_E : 1);
    if (thread_index() % ROW_LANES == 1) statistics[TILE_QUERIES + row] = idle ? 0 : delta;
  }
}

/* Four neighbouring lanes' sums are 8 channels of two rows, 8 apart. */
DEVICE void finish(const backward_params *params, task t) {
  const attention_problem *p = &params->problem;
  const attention_tensor *grad_q = &params->grad.q;
  if (t.query <= -TILE_QUERIES || thread_index() >= PIECE_FLOATS / 16) return;
  bool summed = CLEARS || params->turns[t.entry * BACKWARD_CONSUMERS];
  int octet = thread_index() % (PIECE / 8), quad = thread_index() / (PIECE / 8);
  float sums[TILE_FLOATS / PIECE_FLOATS][16] = {{0}};
  UNROLL for (int piece = 0; piece < TILE_FLOATS / PIECE_FLOATS; piece++) {
    int lane = INTERLEAVED ? quad / 8 * 4 * WARP + quad % 8 * 4 : 16 * quad;
    i64 at = t.entry * TILE_FLOATS + piece * PIECE_FLOATS + (octet * 8 * PIECE_ROWS + lane);
    UNROLL for (int i = 0; i < 4 && summed; i++) {
      load_floats(sums[piece] + 4 * i, params->sums, F32, at + i * (INTERLEAVED ? WARP : 4), 4);
    }
  }
  UNROLL for (int piece = 0; piece < TILE_FLOATS / PIECE_FLOATS; piece++) {
    UNROLL for (int half = 0; half < 2; half++) {
      float values[8];
      UNROLL for (int i = 0; i < 8; i++) {
        int lane = i / 2, sum = 2 * half + i % 2;
        values[i] = p->scale * sums[piece][INTERLEAVED ? 4 * sum + lane : 4 * lane + sum];
      }
      int query = t.query + piece / COLUMN_PIECES * 64 + quad / 8 * 16 + quad % 8 + 8 * half;
      if (query >= 0)
        store_channels(grad_q, OUT_DTYPE, offset_of(grad_q, t.batch, t.start + query, t.head),
                       piece % COLUMN_PIECES * PIECE + 8 * octet, p->head_size, values);
    }
  }
}

/* Neighbouring blocks take neighbouring heads. They go backwards: L2 holds the end of what the previous kernel touched.
 */
KERNEL(attention_backward_ends, backward_params) {
  await_previous_kernel();
  const attention_problem *p = &params.problem;
  u32 block = (u32)(block_count() - 1 - block_index()), tile = block / (u32)p->heads;
  int slot = (int)(tile % (u32)params.query_slots);
  tile_place place = place_tile(p, p->spans, false, TILE_QUERIES, slot);
  task t = {tile / (u32)params.query_slots, 0, (int)(block % (u32)p->heads),
            length_of(place.own) - (place.nth + 1) * TILE_QUERIES, place.own.first};
  t.entry = (t.batch * p->heads + t.head) * params.query_slots + slot;
  if (FINISHES)
    finish(&params, t);
  else
    prepare(&params, t);
}
