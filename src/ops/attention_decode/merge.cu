/* Merges the chunks' results, unless a sequence had only one, which went straight to `out`.
 *
 * A team of `merge_lanes` neighbouring lanes takes 8 channels of one query and head. Each lane loads a few chunks all
 * at once, so the kernel waits for memory just once. The order is fixed, so results repeat exactly. */
#include "ops/attention_decode/chunks.cuh"

KERNEL(attention_decode_merge, decode_params) {
  await_previous_kernel();
  const attention_problem *p = &params.problem;
  int lanes = params.merge_lanes, member = thread_index() % lanes;
  i64 team = (i64)block_index() * (THREADS / lanes) + thread_index() / lanes;
  int row = (int)(team / (HEAD / 8)), channel = (int)(team % (HEAD / 8)) * 8;
  int head = row % p->heads, query = row / p->heads % p->queries, batch = row / p->heads / p->queries;
  int count = batch < p->batches ? chunk_keys(&params, batch).count : 1;

  float logs[DECODE_LANE_CHUNKS], values[DECODE_LANE_CHUNKS][8] = {{0}}, peak = -infinity();
  UNROLL for (int i = 0; i < DECODE_LANE_CHUNKS; i++) {
    int chunk = member + i * lanes;
    i64 entry = (i64)row * params.chunks + chunk;
    bool present = count > 1 && chunk < count;
    logs[i] = present ? params.partial_lse[entry] : -infinity();
    if (present) load_floats(values[i], params.partial_out, F32, entry * HEAD + channel, 8);
  }
  UNROLL for (int i = 0; i < DECODE_LANE_CHUNKS; i++) peak = fmaxf(peak, logs[i]);
  ROLLED for (int distance = 1; distance < lanes; distance *= 2) peak = fmaxf(peak, shuffle_xor(peak, distance));

  float base = peak == -infinity() ? 0 : peak, total = 0, mixed[8] = {0};
  UNROLL for (int i = 0; i < DECODE_LANE_CHUNKS; i++) {
    float weight = expf(logs[i] - base);
    total += weight;
    UNROLL for (int c = 0; c < 8; c++) mixed[c] += weight * values[i][c];
  }
  ROLLED for (int distance = 1; distance < lanes; distance *= 2) {
    total += shuffle_xor(total, distance);
    UNROLL for (int c = 0; c < 8; c++) mixed[c] += shuffle_xor(mixed[c], distance);
  }

  if (count == 1 || member > 0) return;
  float factor = total == 0 ? 0 : 1 / total;
  UNROLL for (int c = 0; c < 8; c++) mixed[c] *= factor;
  store_channels(&p->out, OUT_DTYPE, offset_of(&p->out, batch, query, head), channel, p->head_size, mixed);
  if (channel == 0 && p->lse.dtype)
    store_float(p->lse.data, F32, offset_of(&p->lse, batch, query, head), peak + logf(total));
}
