#include "ops/attention/hopper.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <math.h>

bool kiln_hopper_reads(const kiln_tensor *tensor) {
  kiln_tensor view = kiln_tensor_transpose(*tensor, 1, 2);
  for (int axis = 0; axis < 2; axis++) {
    if (view.shape[axis] > 1 && !kiln_tensor_map_step(&view, axis)) return false;
  }
  return kiln_dtype_in(tensor->dtype, KILN_HALVES) && kiln_tensor_mappable(&view);
}

int kiln_hopper_head(const attention_problem *problem) {
  return (int)kiln_round_up(problem->head_size, problem->head_size <= 16 ? 16 : 32);
}

bool kiln_hopper_folds_scale(const attention_problem *problem) {
  return isnormal(problem->gain) && problem->gain > 0 && problem->softcap == 0 &&
         !kiln_dtype_in(problem->score_mask.dtype, KILN_FLOATS);
}

kiln_status kiln_hopper_map(kiln_job *job, tensor_map *map, const attention_problem *problem, kiln_tensor tensor,
                            kiln_box box) {
  if (problem->spans) tensor.shape[0] = tensor.shape[1], tensor.strides[0] = tensor.strides[1];
  kiln_tensor view = kiln_tensor_transpose(tensor, 1, 2);
  return kiln_job_tensor_map(job, map, &view, box);
}

attention_schedule kiln_hopper_schedule(int64_t heads, int64_t tiles, double head_bytes) {
  const double section_bytes = 12e6; /* L2 is in two halves, each of which may keep its own copy */
  int64_t sections = kiln_ceil_div(heads, (int64_t)fmax(section_bytes / fmax(head_bytes, 1), 1));
  return (attention_schedule){.items = (int)(heads * tiles),
                              .tiles = (int)tiles,
                              .heads = (int)heads,
                              .section = (int)kiln_ceil_div(heads, sections)};
}

kiln_status kiln_hopper_survey(kiln_job *job, const kiln_call *call, const attention_problem *problem, int tile_queries,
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
