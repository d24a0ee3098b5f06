#include "ops/attention_backward/passes.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <math.h>

backward_tiles kiln_backward_tiles(const attention_problem *problem) {
  int head = kiln_tiled_head(problem);
  return (backward_tiles){
      .head = head, .piece = (int)kiln_min(head, 64), .column_pieces = (int)kiln_ceil_div(head, 64)};
}

bool kiln_backward_clears(const kiln_call *call) {
  const kiln_attention_backward_args *args = kiln_call_args(call);
  return !kiln_backward_ordered(call) || kiln_tensor_present(&args->mask) || kiln_tensor_present(&args->score_mask);
}

const char *kiln_backward_declines(const kiln_call *call, backward_tiles tiles, int shared_bytes) {
  const kiln_attention_backward_args *args = kiln_call_args(call);
  if (!kiln_tiled_reads(&args->q) || !kiln_tiled_reads(&args->k) || !kiln_tiled_reads(&args->v) ||
      !kiln_tiled_reads(&args->grad_out))
    return TILED_UNREADABLE;
  if (shared_bytes > call->target->shared_bytes) return TILED_TOO_LARGE;
  attention_problem p = kiln_attention_backward_problem(call);
  int64_t slots = kiln_max(kiln_attention_slots(&p, p.queries, tiles.tile_queries),
                           kiln_attention_slots(&p, p.keys, tiles.tile_keys));
  return (double)p.batches * p.heads * (double)slots > INT32_MAX / 4.0 ? "there are too many tiles" : NULL;
}

static kiln_status launch_end(kiln_job *job, const kiln_call *call, backward_tiles tiles, const backward_params *params,
                              bool finishes) {
  const attention_problem *p = &params->problem;
  kiln_kernel_spec kernel = {.file = "ops/attention_backward/ends.cu",
                             .entry = "attention_backward_ends",
                             .threads = 256,
                             .blocks_per_sm = tiles.column_pieces > 2 ? 2 : 4,
                             .starts_early = true,
                             .defines = {{"FINISHES", finishes},
                                         {"TILE_QUERIES", tiles.tile_queries},
                                         {"PIECE", tiles.piece},
                                         {"COLUMN_PIECES", tiles.column_pieces},
                                         {"INTERLEAVED", finishes && tiles.interleaved},
                                         {"DTYPE", p->q.dtype},
                                         {"OUT_DTYPE", finishes ? params->grad.q.dtype : p->out.dtype},
                                         {"CLEARS", kiln_backward_clears(call)},
                                         {"FOLDED", !finishes && kiln_tiled_folds_scale(p)}}};
  return kiln_job_launch(job, &kernel, p->batches * p->heads * params->query_slots, params);
}

static void *scratch_words(kiln_job *job, int64_t count) { return kiln_job_scratch(job, KILN_INT32, 1, &count).data; }

kiln_status kiln_backward_launch(kiln_job *job, const kiln_call *call, backward_tiles tiles,
                                 const kiln_kernel_spec *kernel, backward_params *params) {
  const attention_problem *p = &params->problem;

  /* A key head's items share q, grad_out and the sums of grad_q, which is 8 bytes a channel. */
  double head_bytes = 8.0 * p->queries / fmax(p->spans - 2, 1) * p->head_size * p->group;
  int64_t key_slots = kiln_attention_slots(p, p->keys, tiles.tile_keys);
  params->schedule = kiln_tiled_schedule(call, p->batches * p->key_heads, key_slots, head_bytes * 0.7);
  params->schedule.tickets = scratch_words(job, 1);
  params->query_slots = (int)kiln_attention_slots(p, p->queries, tiles.tile_queries);
  int64_t entries = p->batches * p->heads * params->query_slots;
  params->statistics = scratch_words(job, entries * 2 * tiles.tile_queries);
  params->sums = scratch_words(job, entries * kiln_backward_tile_floats(tiles));
  params->turns = scratch_words(job, entries * BACKWARD_CONSUMERS);

  int64_t blocks = kiln_min(params->schedule.items, kiln_resident_blocks(call, kernel->blocks_per_sm));
  KILN_TRY(kiln_tiled_survey(job, call, p, tiles.tile_queries, tiles.tile_keys, &params->survey));
  KILN_TRY(launch_end(job, call, tiles, params, false));
  KILN_TRY(kiln_job_launch(job, kernel, blocks, params));
  return launch_end(job, call, tiles, params, true);
}
