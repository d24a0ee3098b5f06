#include "ops/attention/tiled.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <math.h>

bool kiln_tiled_reads(const kiln_tensor *tensor) {
  kiln_tensor view = kiln_tensor_transpose(*tensor, 1, 2);
  for (int axis = 0; axis < 2; axis++) {
    if (view.shape[axis] > 1 && !kiln_tensor_map_step(&view, axis)) return false;
  }
  return kiln_dtype_in(tensor->dtype, KILN_HALVES) && kiln_tensor_mappable(&view);
}

int kiln_tiled_head(const attention_problem *problem) {
  return (int)kiln_round_up(problem->head_size, problem->head_size <= 16 ? 16 : 32);
}

bool kiln_tiled_folds_scale(const attention_problem *problem) {
  return isnormal(problem->gain) && problem->gain > 0 && problem->softcap == 0 &&
         !kiln_dtype_in(problem->score_mask.dtype, KILN_FLOATS);
}

int kiln_tiled_blocks_fitting(const kiln_call *call, int shared_bytes) {
  return (call->target->shared_bytes + TILED_RESERVED_BYTES) / (shared_bytes + TILED_RESERVED_BYTES);
}

attention_schedule kiln_tiled_schedule(const kiln_call *call, int64_t heads, int64_t tiles, double head_bytes) {
  double section_bytes = 0.23 * (double)call->target->l2_bytes; /* L2 may be in two halves, with a copy in each */
  int64_t sections = kiln_ceil_div(heads, (int64_t)fmax(section_bytes / fmax(head_bytes, 1), 1));
  return (attention_schedule){.items = (int)(heads * tiles),
                              .tiles = (int)tiles,
                              .heads = (int)heads,
                              .section = (int)kiln_ceil_div(heads, sections)};
}

kiln_status kiln_tiled_survey(kiln_job *job, const kiln_call *call, const attention_problem *problem, int tile_queries,
                              int tile_keys, attention_survey *survey) {
  enum { FEW_KEYS = 512 }; /* with no more, a launch costs more than the tiles that it might save */
  const attention_tensor *scores = &problem->score_mask;
  if (!problem->mask.dtype && !scores->dtype) return KILN_OK;
  attention_survey_params params = {.problem = *problem,
                                    .batches = problem->mask.batch || scores->batch ? problem->batches : 1,
                                    .heads = scores->head ? problem->heads : 1,
                                    .query_tiles = scores->token ? kiln_ceil_div(problem->queries, tile_queries) : 1,
                                    .key_tiles = kiln_ceil_div(problem->keys, tile_keys),
                                    .tile_queries = scores->token ? tile_queries : 1,
                                    .tile_keys = tile_keys};
  int64_t shape[] = {params.batches, params.heads, params.query_tiles, problem->keys > FEW_KEYS ? params.key_tiles : 0};
  kiln_tensor tiles = kiln_job_scratch(job, KILN_BOOL, KILN_COUNT(shape), shape);
  params.survey = *survey = (attention_survey){shape[3] ? tiles.data : NULL, shape[0] > 1 ? tiles.strides[0] : 0,
                                               shape[1] > 1 ? tiles.strides[1] : 0, shape[2] > 1 ? shape[3] : 0};
  kiln_kernel_spec kernel = {.file = "ops/attention/survey.cu",
                             .entry = "attention_survey_masks",
                             .threads = 256,
                             .shared_bytes = WARP * (int)sizeof(u32),
                             .starts_early = true,
                             .defines = {{"SCORE_MASK", scores->dtype}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_tensor_elements(&tiles)), &params);
}

/* ---- The forward pass ---- */

bool kiln_tiled_windowed(const attention_problem *p) { return p->left < p->keys || p->right < p->queries; }

static int64_t query_tiles(const kiln_call *call, const attention_problem *p, int tile_queries) {
  if (kiln_tiled_by_sequence(call, p)) return kiln_ceil_div(call->packing.longest, tile_queries);
  return kiln_attention_slots(p, p->queries, tile_queries);
}

bool kiln_tiled_uneven(const kiln_call *call, const attention_problem *p, int tile_queries) {
  return query_tiles(call, p, tile_queries) > 1 &&
         (kiln_tiled_windowed(p) || p->spans || p->mask.dtype || p->score_mask.dtype);
}

tiled_work kiln_tiled_work(const attention_problem *p, int tile_queries, int tile_keys) {
  double sequences = fmax(p->spans - 2, 1), rows = tile_queries, heads = (double)p->batches * p->heads;
  double tiles = p->spans ? p->queries / rows + sequences / 2 : ceil(p->queries / rows);
  tiled_work work = {heads * tiles, ceil(p->keys / sequences / tile_keys)};
  if (!kiln_tiled_windowed(p)) return work;
  double seen = kiln_attention_pairs(p) / heads / p->queries, edges = (p->left < p->keys) + (p->right < p->queries);
  double misfit = tile_keys > tile_queries ? 1 : tile_queries % tile_keys ? 0.5 : 0;
  work.steps = fmin(work.steps, fmax((seen + edges * rows / 2) / tile_keys + misfit, 1));
  return work;
}

const char *kiln_tiled_declines(const kiln_call *call, int tile_queries, int shared_bytes) {
  const kiln_attention_args *args = kiln_call_args(call);
  if (!kiln_tiled_reads(&args->q) || !kiln_tiled_reads(&args->k) || !kiln_tiled_reads(&args->v))
    return TILED_UNREADABLE;
  if (shared_bytes > call->target->shared_bytes) return TILED_TOO_LARGE;
  attention_problem p = kiln_attention_problem(args);
  double tiles = (double)kiln_attention_slots(&p, p.queries, tile_queries);
  return (double)p.batches * p.heads * tiles > INT32_MAX / 2.0 ? "there are too many tiles" : NULL;
}

/* Even tasks go head by head, so that many blocks read the same keys at once. */
kiln_status kiln_tiled_plan(kiln_job *job, const kiln_call *call, int tile_queries, int tile_keys,
                            attention_params *params) {
  const attention_problem *p = &params->problem;
  double head_bytes = 4.0 * p->keys / fmax(p->spans - 2, 1) * p->head_size / p->group;
  int64_t batches = kiln_tiled_by_sequence(call, p) ? p->spans - 2 : p->batches;
  params->schedule = kiln_tiled_schedule(call, batches * p->heads, query_tiles(call, p, tile_queries),
                                         kiln_tiled_uneven(call, p, tile_queries) ? head_bytes : INFINITY);
  return kiln_tiled_survey(job, call, p, tile_queries, tile_keys, &params->survey);
}
