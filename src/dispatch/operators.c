/* The public operator interface: finding, compiling and running a chosen operator. */
#include "base/header.h"
#include "device/memory.h"
#include "dispatch/benchmark.h"
#include "dispatch/metadata.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- Finding ---- */

void kiln_query_init(kiln_query *query, size_t size) { kiln_header_init((kiln_header *)query, KILN_KIND_QUERY, size); }

typedef struct {
  kiln_query query;
  const kiln_target *target;
  const kiln_operator **found;
  int32_t capacity, count;
} search;

static kiln_status consider(search *s, const kiln_operator *op) {
  const kiln_query *query = &s->query;
  bool fits = (!query->operation || op->family->operation->id == query->operation) &&
              (!s->target || kiln_family_runs_on(op->family, s->target));
  if (fits && query->epilogue) KILN_TRY(kiln_operator_takes(*op, query->epilogue, &fits));
  if (!fits || (query->filter && !query->filter(query->user, op))) return KILN_OK;
  if (s->count < s->capacity) s->found[s->count] = op;
  s->count++;
  return KILN_OK;
}

static kiln_status search_ranked(search *s, const kiln_context *context) {
  kiln_call call;
  kiln_candidate *candidates = NULL;
  int count = 0;
  KILN_TRY(kiln_context_bind(context, s->query.args, s->query.options, s->query.target, &call));
  KILN_TRY(kiln_rank(context, &call, &candidates, &count));
  kiln_status status = KILN_OK;
  for (int i = 0; i < count && !candidates[i].declined && status == KILN_OK; i++)
    status = consider(s, kiln_context_listing(context, candidates[i].op));
  free(candidates);
  return status;
}

kiln_status kiln_operators_find(kiln_context *context, const kiln_query *query, const kiln_operator **found,
                                int32_t capacity, int32_t *count) {
  if (!context || !count || (capacity > 0 && !found))
    return KILN_FAIL(KILN_INVALID, "kiln_operators_find: an argument is NULL");
  search s = {.found = found, .capacity = capacity};
  const kiln_operation *operation = NULL;
  *count = 0;
  kiln_query_init(&s.query, sizeof s.query);
  if (query) KILN_TRY(kiln_header_read(&s.query.header, &query->header, "query's settings"));
  if (s.query.operation) KILN_TRY(kiln_catalog_find(context->catalog, s.query.operation, &operation));
  if (s.query.target) KILN_TRY(kiln_target_named(s.query.target, &s.target));
  if (s.query.epilogue && !s.query.operation && !s.query.args)
    return KILN_FAIL(KILN_INVALID, "a query with an epilogue must name its operation");
  if (s.query.args) KILN_TRY(search_ranked(&s, context));
  for (int i = 0; !s.query.args && i < context->operator_count; i++) KILN_TRY(consider(&s, &context->operators[i].op));
  *count = s.count;
  return KILN_OK;
}

/* ---- Compiling and running ---- */

static kiln_status bind(const kiln_operator *op, const kiln_header *args, const kiln_options *options,
                        const char *target, kiln_call *call) {
  if (!op) return KILN_FAIL(KILN_INVALID, "the operator is NULL");
  KILN_TRY(kiln_context_bind(kiln_operator_context(op), args, options, target, call));
  if (call->operation == op->family->operation) return KILN_OK;
  return KILN_FAIL(KILN_UNSUPPORTED, "%s is for %s, not %s", op->family->name, op->family->operation->name,
                   call->operation->name);
}

kiln_status kiln_operator_supports(const kiln_operator *op, const kiln_header *args, const kiln_options *options,
                                   const char *target) {
  kiln_call call;
  KILN_TRY(bind(op, args, options, target, &call));
  return kiln_operator_check_call(*op, &call);
}

kiln_status kiln_operator_compile(const kiln_operator *op, const kiln_header *args, const kiln_options *options,
                                  const char *target, kiln_artifact **artifact) {
  if (!artifact) return KILN_FAIL(KILN_INVALID, "there is nowhere to put the artifact: the pointer is NULL");
  *artifact = NULL;
  kiln_call call;
  KILN_TRY(bind(op, args, options, target, &call));
  kiln_context *context = kiln_operator_context(op);
  KILN_TRY(kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, *op, &call, artifact));
  (*artifact)->listing = op;
  return kiln_make_ready(context, artifact, target ? KILN_CPU : call.device);
}

const kiln_operator *kiln_artifact_operator(const kiln_artifact *artifact) {
  return artifact ? artifact->listing : NULL;
}

int32_t kiln_artifact_arch(const kiln_artifact *artifact) { return artifact ? artifact->arch : 0; }

/* Tensors on the CPU stand in for a GPU's, so that an artifact for another machine can be asked too. */
static kiln_status rehearse(const kiln_artifact *artifact, const kiln_header *args, const kiln_options *options,
                            kiln_call *call, uint64_t *bytes) {
  if (!artifact) return KILN_FAIL(KILN_INVALID, "the artifact is NULL");
  KILN_TRY(bind(artifact->listing, args, options, NULL, call));
  if (call->target->arch != artifact->arch)
    KILN_TRY(bind(artifact->listing, args, options, kiln_arch_name(artifact->arch).text, call));
  return kiln_artifact_rehearse(artifact, call, bytes);
}

kiln_status kiln_artifact_workspace(const kiln_artifact *artifact, const kiln_header *args, const kiln_options *options,
                                    uint64_t *size, uint64_t *alignment, uint64_t *zeroed) {
  kiln_call call;
  uint64_t bytes = 0;
  KILN_TRY(rehearse(artifact, args, options, &call, &bytes));
  if (size) *size = bytes;
  if (alignment) *alignment = KILN_MEMORY_ALIGNMENT;
  if (zeroed) *zeroed = artifact->zeroed_bytes;
  return KILN_OK;
}

static kiln_status check_workspace(const kiln_call *call, uint64_t bytes) {
  uint64_t given = call->options.workspace ? call->options.workspace_size : 0;
  if (given >= bytes) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: the workspace has %" PRIu64 " bytes, and the call needs %" PRIu64,
                   call->operation->name, given, bytes);
}

kiln_status kiln_artifact_initialize_workspace(const kiln_artifact *artifact, const kiln_header *args,
                                               const kiln_options *options) {
  kiln_call call;
  uint64_t bytes = 0;
  KILN_TRY(rehearse(artifact, args, options, &call, &bytes));
  KILN_TRY(check_workspace(&call, bytes));
  return kiln_memory_set(call.device, call.options.workspace, 0, artifact->zeroed_bytes, call.options.stream);
}

kiln_status kiln_operator_run(const kiln_operator *op, kiln_artifact *artifact, const kiln_header *args,
                              const kiln_options *options, uint32_t flags) {
  kiln_call call;
  KILN_TRY(bind(op, args, options, NULL, &call));
  if (!artifact) return KILN_FAIL(KILN_INVALID, "the artifact is NULL");
  if (flags & ~(uint32_t)KILN_ASSUME_SUPPORTED_ARGS) return KILN_FAIL(KILN_INVALID, "the flags %#x are unknown", flags);
  if (artifact->listing != op)
    return KILN_FAIL(KILN_STALE, "the artifact is for %s, not for %s", kiln_operator_name_of(artifact->op).text,
                     kiln_operator_equal(artifact->op, *op) ? "that of another context"
                                                            : kiln_operator_name_of(*op).text);
  if (artifact->arch != call.target->arch)
    return KILN_FAIL(KILN_STALE, "the artifact is for %s, and the tensors are on %s",
                     kiln_arch_name(artifact->arch).text, kiln_arch_name(call.target->arch).text);
  if (!(flags & KILN_ASSUME_SUPPORTED_ARGS)) {
    KILN_TRY(kiln_operator_check_call(*op, &call));
    KILN_TRY(kiln_call_check_memory(&call));
  }
  if (call.empty) return KILN_OK;
  uint64_t bytes = 0;
  KILN_TRY(kiln_artifact_rehearse_accepted(artifact, &call, &bytes));
  KILN_TRY(check_workspace(&call, bytes));
  KILN_TRY(kiln_artifact_load(artifact, call.device));
  return kiln_launch(artifact, &call, bytes);
}

/* ---- Timing ---- */

static kiln_status benchmark_all(kiln_benchmark *benchmark, const kiln_operator *const *ops, double *seconds,
                                 double *errors) {
  for (int i = 0; i < benchmark->entry_count; i++) benchmark->entries[i].candidate.op = *ops[i];
  KILN_TRY(kiln_benchmark_run(kiln_operator_context(ops[0]), benchmark));
  for (int i = 0; i < benchmark->entry_count; i++) {
    const kiln_entry *entry = &benchmark->entries[i];
    if (entry->verdict.fault[0])
      return KILN_FAIL(KILN_INVALID, "%s: %s", kiln_operator_name_of(*ops[i]).text, entry->verdict.fault);
    if (seconds) seconds[i] = entry->seconds.median;
    if (errors) errors[i] = entry->judged ? entry->verdict.relative : NAN;
  }
  return KILN_OK;
}

kiln_status kiln_operators_benchmark(const kiln_operator *const *ops, int32_t count, const kiln_header *args,
                                     const kiln_options *options, double *seconds, double *errors) {
  if (!ops || count < 1) return KILN_FAIL(KILN_INVALID, "there is no operator to time");
  kiln_call call;
  kiln_problem problem;
  for (int i = 0; i < count; i++) {
    KILN_TRY(bind(ops[i], args, options, NULL, &call));
    KILN_TRY(kiln_operator_check_call(*ops[i], &call));
  }
  kiln_problem_of(&call, &problem);
  kiln_benchmark benchmark = {.recipe = problem.recipe,
                              .device = call.device,
                              .options = problem.options,
                              .budget = KILN_BENCHMARK_SECONDS,
                              .entries = calloc(count, sizeof *benchmark.entries),
                              .entry_count = count};
  kiln_status status = benchmark.entries ? benchmark_all(&benchmark, ops, seconds, errors) : KILN_NO_MEMORY();
  free(benchmark.entries);
  return status;
}
