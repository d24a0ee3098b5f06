#include "ops/attention/attention.h"
#include "ops/layout.h"

enum { QUERIES = ATTENTION_GENERAL_QUERIES, KEYS = ATTENTION_GENERAL_KEYS };

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_S ? QUERIES : dimension == ATTENTION_T ? KEYS : 0;
}

kiln_status kiln_attention_launch_general(kiln_job *job, const kiln_call *call, const attention_problem *problem) {
  int head = problem->head_size;
  kiln_kernel_spec kernel = {.file = "ops/attention/general.cu",
                             .entry = "attention_general",
                             .threads = 128,
                             .blocks_per_sm = 2,
                             .shared_bytes = ((QUERIES + KEYS) * (head | 1) + QUERIES * KEYS) * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"HEAD", head}, {"DTYPE", problem->q.dtype}}};
  int64_t items = problem->batches * problem->heads * kiln_attention_slots(problem, problem->queries, QUERIES);
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, items), problem);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  attention_problem problem = kiln_attention_problem(kiln_call_args(call));
  return kiln_attention_launch_general(job, call, &problem);
}

const kiln_family kiln_attention_general = {.name = "attention_general",
                                            .operation = &kiln_attention_operation,
                                            .tier = KILN_TIER_GENERAL,
                                            .tile = tile,
                                            .run = run};
