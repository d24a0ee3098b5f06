/* Merges the chunks' results for one query of one head, unless there was only one, which went straight to `out`.
 * A warp takes every few chunks, and a lane 8 channels. The order is fixed, so results repeat exactly. */
#include "ops/attention_decode/chunks.cuh"
#include "ptx/reduce.cuh"

enum { WARPS = THREADS / WARP };

KERNEL(attention_decode_merge, decode_params) {
  await_previous_kernel();
  const attention_problem *p = &params.problem;
  int head = block_index() % p->heads, query = block_index() / p->heads % p->queries;
  int batch = block_index() / p->heads / p->queries, count = chunk_keys(&params, batch).count;
  if (count == 1) return;
  int lane = thread_index() % WARP, warp = thread_index() / WARP;
  const float *lse = params.partial_lse + (i64)block_index() * params.chunks;
  const float *out = params.partial_out + (i64)block_index() * params.chunks * HEAD;

  /* Each warp folds its chunks into a softmax of its own, a batch at a time so that their loads overlap. */
  enum { BATCH = 4 };
  float peak = -infinity(), total = 0, mixed[8] = {0};
  for (int first = warp; first < count; first += BATCH * WARPS) {
    float logs[BATCH], values[BATCH][8], before = peak;
    UNROLL for (int i = 0; i < BATCH; i++) {
      int chunk = first + i * WARPS < count ? first + i * WARPS : first;
      logs[i] = first + i * WARPS < count ? lse[chunk] : -infinity();
      load_floats(values[i], out, F32, chunk * HEAD + 8 * lane % HEAD, 8);
    }
    UNROLL for (int i = 0; i < BATCH; i++) peak = fmaxf(peak, logs[i]);
    float base = peak == -infinity() ? 0 : peak, fade = expf(before - base);
    total *= fade;
    UNROLL for (int c = 0; c < 8; c++) mixed[c] *= fade;
    UNROLL for (int i = 0; i < BATCH; i++) {
      float weight = expf(logs[i] - base);
      total += weight;
      UNROLL for (int c = 0; c < 8; c++) mixed[c] += weight * values[i][c];
    }
  }

  float *sums = (float *)shared_memory(), *peaks = sums + WARPS * HEAD, *totals = peaks + WARPS;
  if (8 * lane < HEAD) store_floats(sums, F32, warp * HEAD + 8 * lane, mixed, 8);
  if (lane == 0) peaks[warp] = peak, totals[warp] = total;
  block_sync();
  peak = lanes_max(peaks[lane % WARPS], WARPS);
  float base = peak == -infinity() ? 0 : peak, sum = 0;
  total = 0;
  UNROLL for (int other = 0; other < WARPS; other++) {
    float weight = expf(peaks[other] - base);
    total += weight * totals[other];
    sum += weight * sums[other * HEAD + thread_index() % HEAD];
  }
  if (thread_index() < p->head_size)
    store_float(p->out.data, p->out.dtype, offset_of(&p->out, batch, query, head) + thread_index() * p->out.channel,
                total == 0 ? 0 : sum / total);
  if (thread_index() == 0 && p->lse.dtype)
    store_float(p->lse.data, F32, offset_of(&p->lse, batch, query, head), peak + logf(total));
}
