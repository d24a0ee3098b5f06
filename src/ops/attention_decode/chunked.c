#include "ops/attention_decode/chunked.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <math.h>

enum { MERGE_THREADS = 128 };

/* The bytes a microsecond that an SM should be able to take. It is half as much again as its share of the fastest
 * device memory, since a block that only just keeps up falls behind at any delay, such as for small pages. */
static const double sm_bandwidth = 48e3;

typedef struct {
  int row_tiles, chunks, wanted, longest;
  double blocks; /* for each chunk */
} cut;

static bool decodes(const kiln_call *call) { return call->operation == &kiln_attention_decode_operation; }

static bool has_few_rows(const attention_problem *p) { return (int64_t)p->queries * p->group <= DECODE_MOST_ROWS; }

attention_problem kiln_chunked_problem(const kiln_call *call) {
  return decodes(call) ? kiln_decode_problem(call) : kiln_attention_problem(kiln_call_args(call));
}

const kiln_tensor *kiln_chunked_cache(const kiln_call *call, int which) {
  const kiln_attention_decode_args *decode = kiln_call_args(call);
  const kiln_attention_args *plain = kiln_call_args(call);
  if (decodes(call)) return which ? &decode->v_cache : &decode->k_cache;
  return which ? &plain->v : &plain->k;
}

bool kiln_chunked_aligned(const kiln_call *call) {
  return kiln_tiled_reads(kiln_chunked_cache(call, 0)) && kiln_tiled_reads(kiln_chunked_cache(call, 1));
}

/* The microseconds in which a block takes its chunk, if memory keeps up. */
static double own_pace(const attention_problem *p, decode_block block, double chunks) {
  return 1 + block.step * ceil(fmin(p->keys, (double)p->left + p->queries) / chunks / DECODE_TILE_KEYS);
}

/* Each wave of blocks goes at the pace of memory or at its own. A block that has its SM to itself leaves it idle until
 * the next has begun. */
static double waves_time(const kiln_call *call, decode_block block, double blocks, double pace) {
  double wave = call->target->sm_count * block.blocks_per_sm;
  double share = kiln_streaming_time(kiln_call_bytes(call)) / blocks;
  double full_waves = ceil(blocks / wave) - 1, last_wave = blocks - full_waves * wave;
  double handover = block.blocks_per_sm == 1 ? 1.5 : 0;
  return full_waves * (kiln_soft_max(pace, share * wave, 4) + handover) + kiln_soft_max(pace, share * last_wave, 4);
}

/* A launch, and the chunks' results, which it finds in L2. */
static double merge_time(const attention_problem *p, decode_block block, double chunks) {
  double values = (double)p->batches * p->queries * p->heads * block.head * chunks;
  return chunks > 1 ? kiln_streaming_time(values * sizeof(float)) : 0;
}

/* Where whole sequences take several waves, the last may be too thin to keep memory busy. Chunks make it shorter,
 * but their results would take too much memory for many queries. */
static int chunks_for_waves(const kiln_call *call, const attention_problem *p, decode_block block, double blocks) {
  int best = 1;
  double least = INFINITY;
  for (int chunks = 1; chunks <= (has_few_rows(p) ? 4 : 1); chunks++) {
    double time = waves_time(call, block, blocks * chunks, own_pace(p, block, chunks)) + merge_time(p, block, chunks);
    if (time < least) best = chunks, least = time;
  }
  return best;
}

/* Merging takes time, so there are just enough chunks to keep memory busy; but as many blocks on each SM, if any. */
static double chunks_wanted(const kiln_call *call, const attention_problem *p, decode_block block, double blocks) {
  double sms = call->target->sm_count, tile_bytes = 4.0 * DECODE_TILE_KEYS * block.head;
  if (blocks > sms * block.blocks_per_sm) return chunks_for_waves(call, p, block, blocks);
  double needed = sms * sm_bandwidth * block.step / tile_bytes, chunks = 1;
  for (int resident = 1; resident <= block.blocks_per_sm && chunks * blocks < needed; resident++)
    chunks = fmax(floor(resident * sms / blocks), 1);
  return chunks;
}

static cut cut_of(const kiln_call *call, const attention_problem *p, decode_block block) {
  int64_t rows = kiln_min((int64_t)p->queries * p->group, INT32_MAX);
  cut c = {.row_tiles = (int)kiln_ceil_div(rows, block.rows)};
  c.blocks = (double)p->batches * p->key_heads * c.row_tiles;

  /* A long sequence among short ones gets more chunks, while their results stay small beside it. */
  int64_t reach = kiln_min(p->keys, (int64_t)p->queries + p->left + DECODE_CHUNK_MULTIPLE);
  int64_t most = kiln_min(DECODE_MAX_CHUNKS, kiln_ceil_div(reach, DECODE_CHUNK_MULTIPLE));
  int64_t longest = kiln_max(kiln_max(4096, 256 * rows), kiln_ceil_div(reach, DECODE_MAX_CHUNKS));
  c.wanted = (int)fmin(chunks_wanted(call, p, block, c.blocks), (double)most);
  if (call->options.determinism == KILN_BATCH_INVARIANT) c.wanted = 16, longest = ATTENTION_MAX_LENGTH;
  c.longest = (int)kiln_round_up(kiln_min(longest, ATTENTION_MAX_LENGTH), DECODE_CHUNK_MULTIPLE);
  c.chunks = (int)kiln_max(c.wanted, kiln_ceil_div(reach, c.longest));
  return c;
}

const char *kiln_chunked_declines(const kiln_call *call, decode_block block) {
  attention_problem p = kiln_chunked_problem(call);
  if (p.keys == 0 || p.queries == 0 || p.batches == 0) return "a size is 0";
  if (p.spans || p.mask.dtype || p.score_mask.dtype) return "it takes neither offsets nor masks";
  if (!decodes(call) && (!has_few_rows(&p) || call->options.determinism == KILN_BATCH_INVARIANT))
    return "it is for few queries, in a call that need not be batch-invariant";
  if (block.shared_bytes > call->target->shared_bytes) return TILED_TOO_LARGE;
  cut c = cut_of(call, &p, block);
  return c.blocks * fmax(c.chunks, block.rows) > INT32_MAX / 2.0 ? "there are too many tiles" : NULL;
}

/* Of two that memory holds back, the one with fewer loads in flight does a little better. Attention's other families
 * count their launch, so there it counts too. */
double kiln_chunked_estimate(const kiln_call *call, decode_block block) {
  attention_problem p = kiln_chunked_problem(call);
  cut c = cut_of(call, &p, block);
  double blocks = c.blocks * c.chunks, pace = own_pace(&p, block, c.chunks);
  int ring_bytes = block.shared_bytes - 2 * block.rows * block.head;
  double in_flight = fmin(blocks / call->target->sm_count, block.blocks_per_sm) * ring_bytes / (128 << 10);
  double time = waves_time(call, block, blocks, pace) * (1 + in_flight / 20);
  return time + pace / 50 + merge_time(&p, block, c.chunks) + 2 * !decodes(call);
}

int64_t kiln_chunked_cache_tile(const void *config, int dimension) {
  (void)config;
  return dimension == DECODE_T ? DECODE_TILE_KEYS : 0;
}

int64_t kiln_chunked_plain_tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_T ? DECODE_TILE_KEYS : 0;
}

static kiln_status merge(kiln_job *job, const decode_params *params, int head) {
  const attention_problem *p = &params->problem;
  kiln_kernel_spec kernel = {.file = "ops/attention_decode/merge.cu",
                             .entry = "attention_decode_merge",
                             .threads = MERGE_THREADS,
                             .blocks_per_sm = 6,
                             .starts_early = true,
                             .defines = {{"HEAD", head}, {"OUT_DTYPE", p->out.dtype}}};
  int64_t teams = params->chunks > 1 ? p->batches * p->queries * p->heads * (head / 8) : 0;
  return kiln_job_launch(job, &kernel, kiln_ceil_div(teams * params->merge_lanes, MERGE_THREADS), params);
}

kiln_status kiln_chunked_launch(kiln_job *job, const kiln_call *call, decode_block block,
                                const kiln_kernel_spec *kernel, decode_params *params) {
  const attention_problem *p = &params->problem;
  if (decodes(call)) KILN_TRY(kiln_decode_append(job, call, &params->problem));
  cut c = cut_of(call, p, block);
  params->chunks = c.chunks, params->wanted = c.wanted, params->longest = c.longest, params->row_tiles = c.row_tiles;
  params->merge_lanes = (int)kiln_round_up_power(kiln_ceil_div(c.chunks, DECODE_LANE_CHUNKS));
  int64_t partial[] = {p->batches * p->queries * p->heads, c.chunks > 1 ? c.chunks : 0, block.head};
  params->partial_out = kiln_job_scratch(job, KILN_FLOAT32, 3, partial).data;
  params->partial_lse = kiln_job_scratch(job, KILN_FLOAT32, 2, partial).data;
  KILN_TRY(kiln_job_launch(job, kernel, (int64_t)c.blocks * c.chunks, params));
  return merge(job, params, block.head);
}
