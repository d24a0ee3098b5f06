#include "dispatch/sweep.h"

#include "dispatch/benchmark.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A composite's children share the cores that compile them, so each gets a shorter list. */
enum { SHORTLIST = 6, CHILD_SHORTLIST = 4, HELD_OUT_SEEDS = 2, ALIGNMENT_KEPT = 16 };

/* Seconds of timing for each candidate. */
static const double brief_budget = 4e-3, thorough_budget = 20e-3;
/* A candidate is left off the shortlist if its estimate is this many times the best. */
static const double hopeless = 2;
/* Past these, more tokens tell nothing new. */
static const double most_flops = 4e12, most_bytes = 1e9;

/* Sweeps that ran side by side would time each other. */
static kiln_mutex sweep_mutex = KILN_MUTEX_INIT;

typedef struct {
  const kiln_chooser *chooser;
  kiln_benchmark benchmark;
  kiln_call call;         /* the benchmark's */
  kiln_operator fallback; /* the general one, which is the reference */
  kiln_entry *best;       /* NULL if no entry passes */
} sweep;

/* ---- Setting up ---- */

/* Keeps the remainder, on which the alignment of other dimensions may rest. */
static int64_t halve(int64_t size) {
  return size < (int64_t)2 * ALIGNMENT_KEPT ? (size + 1) / 2
                                            : size / ALIGNMENT_KEPT / 2 * ALIGNMENT_KEPT + size % ALIGNMENT_KEPT;
}

static kiln_status bind_bounded(sweep *s, const kiln_target *target) {
  kiln_benchmark *b = &s->benchmark;
  const kiln_operation *operation = b->recipe.operation;
  for (bool smaller = true; smaller;) {
    KILN_TRY(kiln_recipe_bind(&b->recipe, b->device, &b->options, target, &s->call));
    smaller = false;
    if (kiln_call_flops(&s->call) <= most_flops && kiln_sample_bytes(&b->recipe) <= most_bytes) break;
    /* A call whose weights alone are past the bounds keeps its few tokens. */
    if (kiln_call_flops(&s->call) <= most_flops && kiln_call_flops(&s->call) > 0) break;
    for (int d = 1; d < operation->dimension_count; d++) {
      if (!operation->dimensions[d].run_time || b->recipe.size[d] <= 1) continue;
      b->recipe.size[d] = halve(b->recipe.size[d]);
      smaller = true;
    }
  }
  return KILN_OK;
}

static bool has_family(const kiln_benchmark *benchmark, const kiln_family *family) {
  for (int i = 0; i < benchmark->entry_count; i++)
    if (benchmark->entries[i].candidate.op.family == family) return true;
  return false;
}

/* Under a tolerance each family has a place, since the slower may be the more exact. The general operator is timed only
 * where no tuned family has a cost model to vouch for it. */
static kiln_status set_up(sweep *s, const kiln_contest *contest, int device) {
  const kiln_candidate *candidates = contest->candidates;
  bool thorough = s->chooser->thorough;
  kiln_benchmark *b = &s->benchmark;
  *b = (kiln_benchmark){.recipe = contest->problem->recipe,
                        .device = device,
                        .options = contest->problem->options,
                        .budget = thorough ? thorough_budget : brief_budget,
                        .entries = calloc((size_t)contest->count + 1, sizeof *b->entries)};
  if (!b->entries) return KILN_NO_MEMORY();
  for (int i = 0; i < contest->count; i++) {
    const kiln_family *family = candidates[i].op.family;
    bool promising = i < (s->chooser->for_child ? CHILD_SHORTLIST : SHORTLIST) &&
                     candidates[i].estimate <= hopeless * candidates[0].estimate;
    promising |= kiln_options_tolerant(&b->options) && !has_family(b, family);
    if (family->tier != KILN_TIER_TUNED && !s->fallback.family) s->fallback = candidates[i].op;
    if (family->tier == KILN_TIER_TUNED ? thorough || promising || kiln_family_unmodelled(family) : i == 0)
      b->entries[b->entry_count++].candidate = candidates[i];
  }
  return bind_bounded(s, contest->target);
}

/* Tunes the children of composite candidates or, when scouting, lists all the kernels that the sweep needs. */
static kiln_status discover(const sweep *s) {
  kiln_chooser chooser = *s->chooser;
  chooser.for_user = false;
  for (int i = 0; i < s->benchmark.entry_count; i++) {
    kiln_artifact *artifact = NULL;
    kiln_status status = kiln_discover(&chooser, s->benchmark.entries[i].candidate.op, &s->call, &artifact);
    if (status == KILN_DEVICE_ERROR) return status;
    if (artifact && chooser.backlog)
      KILN_TRY(kiln_artifact_absorb(chooser.backlog, artifact));
    else
      kiln_artifact_destroy(artifact);
  }
  if (!chooser.backlog || s->benchmark.recipe.handle || kiln_reference_suits_cpu(&s->call)) return KILN_OK;
  kiln_artifact *reference = NULL;
  KILN_TRY(kiln_reference_discover(chooser.context, &s->benchmark.recipe, s->benchmark.device, &reference));
  return kiln_artifact_absorb(chooser.backlog, reference);
}

/* ---- Measuring ---- */

static bool passed(const kiln_entry *entry) { return entry->seconds.count && !entry->verdict.fault[0]; }

static void demand_headroom(const sweep *s, kiln_entry *entry) {
  kiln_verdict *verdict = &entry->verdict;
  if (entry->candidate.op.family->tier != KILN_TIER_TUNED || !kiln_options_tolerant(&s->benchmark.options) ||
      verdict->used <= KILN_HEADROOM)
    return;
  snprintf(verdict->fault, sizeof verdict->fault, "its error is %.3g times the budget, where %g is allowed",
           verdict->used, KILN_HEADROOM);
}

/* Judges an entry again, on inputs that it was not chosen on. */
static kiln_status confirm(const sweep *s, kiln_entry *entry) {
  for (int seed = 1; seed <= HELD_OUT_SEEDS && passed(entry); seed++) {
    kiln_entry again = {.candidate = entry->candidate};
    kiln_benchmark check = s->benchmark;
    check.seed = seed, check.budget = 0, check.entries = &again, check.entry_count = 1;
    KILN_TRY(kiln_benchmark_run(s->chooser->context, &check));
    demand_headroom(s, &again);
    if (again.verdict.fault[0] || again.verdict.used > entry->verdict.used) entry->verdict = again.verdict;
  }
  return KILN_OK;
}

static kiln_entry *fastest(const kiln_benchmark *benchmark) {
  kiln_entry *best = NULL;
  for (kiln_entry *entry = benchmark->entries; entry < benchmark->entries + benchmark->entry_count; entry++)
    if (passed(entry) && (!best || entry->seconds.median < best->seconds.median)) best = entry;
  return best;
}

static kiln_status find_best(sweep *s) {
  kiln_benchmark *benchmark = &s->benchmark;
  KILN_TRY(kiln_benchmark_run(s->chooser->context, benchmark));
  bool any_ran = false;
  for (int i = 0; i < benchmark->entry_count; i++) {
    demand_headroom(s, &benchmark->entries[i]);
    any_ran |= benchmark->entries[i].seconds.count > 0;
  }
  if (!any_ran) return KILN_FAIL(KILN_COMPILE_ERROR, "%s", benchmark->entries[0].verdict.fault);
  while ((s->best = fastest(benchmark)) && kiln_options_tolerant(&benchmark->options)) {
    KILN_TRY(confirm(s, s->best));
    if (passed(s->best)) break;
  }
  return KILN_OK;
}

/* The caller's own work is waited for, so that it does not disturb the timing. Another thread may be capturing. */
static kiln_status run(sweep *s, void *stream) {
  int mode = kiln_capture_relax();
  kiln_status status = kiln_synchronize(s->benchmark.device, stream);
  if (status == KILN_OK) status = find_best(s);
  kiln_capture_restore(mode);
  s->chooser->context->sweeps++;
  return status;
}

/* ---- Reporting ---- */

static json_t *figure(bool known, double value) {
  char text[32];
  snprintf(text, sizeof text, "%.4g", value);
  return known && isfinite(value) ? json_real(strtod(text, NULL)) : NULL;
}

static json_t *reason_for_losing(const sweep *s, const kiln_entry *entry) {
  if (entry == s->best) return NULL;
  if (passed(entry)) return json_sprintf("%.1f%% slower", 100 * (entry->seconds.median / s->best->seconds.median - 1));
  json_t *fault = json_string(entry->verdict.fault);
  return fault ? fault : json_string("it could not be run"); /* a compiler's log may be cut inside a character */
}

static json_t *results_of(const sweep *s) {
  const kiln_benchmark *benchmark = &s->benchmark;
  json_t *results = json_array();
  for (const kiln_entry *e = benchmark->entries; e < benchmark->entries + benchmark->entry_count; e++) {
    json_array_append_new(results,
                          json_pack("{ss so* so* so* so* so*}", "operator", kiln_operator_name_of(e->candidate.op).text,
                                    "microseconds", figure(e->seconds.count, e->seconds.median * 1e6),
                                    "model_microseconds", figure(e->candidate.estimate > 0, e->candidate.estimate),
                                    "relative_error", figure(e->judged, e->verdict.relative), "budget_used",
                                    figure(e->judged && kiln_options_tolerant(&benchmark->options), e->verdict.used),
                                    "lost", reason_for_losing(s, e)));
  }
  return results;
}

static kiln_operator winner_of(const sweep *s) { return s->best ? s->best->candidate.op : s->fallback; }

/* A miss of the caller's budget is worth a warning only if it costs time. Any other failure always is. */
static bool warn_of(const sweep *s, const kiln_entry *entry, const char *call) {
  kiln_operator_name name = kiln_operator_name_of(entry->candidate.op);
  if (!kiln_options_tolerant(&s->benchmark.options) || !entry->judged) {
    kiln_warn("%s: %s is not used: %s", call, name.text, entry->verdict.fault);
    return true;
  }
  if (s->best && s->best->seconds.median < entry->seconds.median) return false;
  kiln_warn("%s: escalated to %s%s. For %s, %s", call, kiln_operator_name_of(winner_of(s)).text,
            kiln_operator_is_exact(winner_of(s), &s->call) ? ", in IEEE fp32" : "", name.text, entry->verdict.fault);
  return true;
}

static void report(const sweep *s, const char *call) {
  const kiln_benchmark *benchmark = &s->benchmark;
  bool warned = false;
  for (const kiln_entry *e = benchmark->entries; e < benchmark->entries + benchmark->entry_count; e++) {
    if (s->chooser->context->trace)
      fprintf(stderr, "kiln: %s: %s took %.2f us%s%s\n", call, kiln_operator_name_of(e->candidate.op).text,
              e->seconds.median * 1e6, passed(e) ? "" : ", but ", e->verdict.fault);
    if (!passed(e) && !warned) warned = warn_of(s, e, call);
  }
}

/* ---- Sweeps ---- */

static kiln_status publish(const sweep *s, const kiln_contest *contest, const char *call, kiln_winner *winner) {
  if (!s->best && !s->fallback.family) return KILN_FAIL(KILN_UNSUPPORTED, "no operator gives right results");
  json_t *details = json_pack("{ss so}", "call", call, "candidates", results_of(s));
  kiln_status status = kiln_winners_add(&s->chooser->context->winners, contest, winner_of(s), details, winner);
  json_decref(details);
  return status;
}

static kiln_status settle(sweep *s, const kiln_contest *contest, void *stream, kiln_winner *winner) {
  kiln_text call = {0};
  kiln_problem_describe(&(kiln_problem){s->benchmark.recipe, s->benchmark.options}, &call);
  kiln_mutex_lock(&sweep_mutex);
  kiln_winner meanwhile = kiln_winners_find(&s->chooser->context->winners, contest);
  bool wanted = meanwhile.nearness != KILN_THIS_BUCKET;
  kiln_status status = wanted ? run(s, stream) : KILN_OK;
  bool measured = wanted && status == KILN_OK;
  if (measured) status = publish(s, contest, kiln_text_get(&call), winner);
  kiln_mutex_unlock(&sweep_mutex);
  if (measured) report(s, kiln_text_get(&call));
  if (!wanted) *winner = meanwhile;
  free(call.data);
  return status;
}

kiln_status kiln_sweep(const kiln_chooser *chooser, const kiln_contest *contest, const kiln_call *call,
                       kiln_winner *winner) {
  sweep s = {.chooser = chooser};
  kiln_status status = set_up(&s, contest, call->device);
  if (status == KILN_OK) status = discover(&s);
  if (status == KILN_OK && !chooser->backlog) status = settle(&s, contest, call->options.stream, winner);
  free(s.benchmark.entries);
  return status;
}

kiln_status kiln_study(kiln_context *context, const kiln_problem *problem, int device, json_t **results) {
  kiln_call call;
  kiln_candidate *candidates = NULL;
  int count = 0;
  KILN_TRY(kiln_problem_bind(problem, device, NULL, &call));
  KILN_TRY(kiln_rank(context, &call, &candidates, &count));
  kiln_trials_screen(&context->trials, &call, KILN_TRIALS_START, candidates, count);
  while (count > 0 && candidates[count - 1].declined) count--;
  sweep s = {.chooser = &(kiln_chooser){context, KILN_TUNE_STATIC, .thorough = true}};
  kiln_status status = set_up(&s, &(kiln_contest){problem, call.target, candidates, count}, device);
  if (status == KILN_OK) status = run(&s, NULL);
  if (status == KILN_OK && !(*results = results_of(&s))) status = KILN_NO_MEMORY();
  free(s.benchmark.entries);
  free(candidates);
  return status;
}
