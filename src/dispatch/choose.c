/* Choosing a call's operator: from the store of winners, by measuring, or by the cost model. */
#include "base/integer.h"
#include "device/nvrtc.h"
#include "dispatch/sweep.h"

#include <stdio.h>
#include <stdlib.h>

/* A batch-invariant choice is made for the first of these run-time sizes, among operators that also take the second. */
enum { TYPICAL_SIZE = 512, LARGE_SIZE = 1 << 20 };

const char *kiln_basis_text(kiln_basis basis) {
  static const char *const texts[] = {
      [KILN_CHOSEN_ALONE] = "which has no rival",
      [KILN_CHOSEN_FOR_GOOD] = "by the cost model, since such a call is never measured",
      [KILN_CHOSEN_MEASURED] = "the measured winner",
      [KILN_CHOSEN_BORROWED] = "the nearest measured winner",
      [KILN_CHOSEN_ELSEWHERE] = "borrowed from another GPU model of this architecture",
      [KILN_CHOSEN_BY_MODEL] = "by the cost model",
  };
  return texts[basis];
}

/* ---- By the cost model ---- */

/* Drops the candidates that decline the problem at other run-time sizes: one dimension's, and the rest's. */
static void drop_fussy(kiln_candidate *candidates, int count, const kiln_call *call, kiln_problem problem, int large) {
  const kiln_operation *operation = call->operation;
  for (int d = 1; d < operation->dimension_count; d++)
    if (operation->dimensions[d].run_time && call->size[d]) problem.recipe.size[d] = d == large ? LARGE_SIZE : 1;
  kiln_call other;
  if (kiln_problem_bind(&problem, call->device, call->target, &other) != KILN_OK) return;
  for (int i = 0; i < count; i++)
    if (!candidates[i].declined) candidates[i].declined = kiln_operator_declines(candidates[i].op, &other);
}

/* Ranks in a way that does not depend on the call's run-time sizes. */
static kiln_status rank_invariantly(const kiln_context *context, const kiln_call *call, kiln_candidate **candidates,
                                    int *count) {
  const kiln_operation *operation = call->operation;
  kiln_problem problem;
  kiln_call typical;
  kiln_problem_of(call, &problem);
  for (int d = 1; d < operation->dimension_count; d++)
    if (operation->dimensions[d].run_time && call->size[d])
      problem.recipe.size[d] = kiln_min(kiln_max(operation->dimensions[d].example, 1), TYPICAL_SIZE);
  /* Only a baked size can rule out the typical ones, and then the smallest will do. */
  if (kiln_problem_bind(&problem, call->device, call->target, &typical) != KILN_OK) {
    for (int d = 1; d < operation->dimension_count; d++)
      if (operation->dimensions[d].run_time && call->size[d]) problem.recipe.size[d] = 1;
    KILN_TRY(kiln_problem_bind(&problem, call->device, call->target, &typical));
  }
  KILN_TRY(kiln_rank(context, &typical, candidates, count));
  for (int d = 0; d < operation->dimension_count; d++)
    if (d == 0 || operation->dimensions[d].run_time) drop_fussy(*candidates, *count, call, problem, d);
  return KILN_OK;
}

/* Nothing has checked such a choice against a tolerance, so under one it rounds no operand. */
static kiln_status choose_by_model(kiln_context *context, const kiln_call *call, kiln_operator *op) {
  kiln_call safe = *call;
  if (kiln_options_tolerant(&safe.options)) safe.options.precision = KILN_PRECISION_IEEE;
  kiln_candidate *candidates = NULL;
  int count = 0, i = 0;
  bool invariant = call->options.determinism == KILN_BATCH_INVARIANT;
  KILN_TRY((invariant ? rank_invariantly : kiln_rank)(context, &safe, &candidates, &count));
  while (i < count && (candidates[i].declined || kiln_operator_declines(candidates[i].op, call) ||
                       !kiln_trials_allow(&context->trials, candidates[i].op.family, call->target)))
    i++;
  if (i < count) *op = candidates[i].op;
  free(candidates);
  return i < count ? KILN_OK : KILN_FAIL(KILN_UNSUPPORTED, "%s: no operator serves the call", call->operation->name);
}

/* ---- By measurement ---- */

static bool needs_measuring(const kiln_contest *contest, const kiln_call *call) {
  int tuned = 0;
  for (int i = 0; i < contest->count; i++) {
    if (kiln_family_unmodelled(contest->candidates[i].op.family)) return true;
    tuned += contest->candidates[i].op.family->tier == KILN_TIER_TUNED;
  }
  return tuned > (kiln_options_tolerant(&call->options) ? 0 : 1);
}

/* Whether the problem can stand in for the call: the very same operators accept both. */
static bool stands_in(const kiln_problem *problem, const kiln_call *call, const kiln_candidate *candidates, int count) {
  kiln_call other;
  if (kiln_problem_bind(problem, call->device, call->target, &other) != KILN_OK) return false;
  for (int i = 0; i < count; i++)
    if (!candidates[i].declined != !kiln_operator_declines(candidates[i].op, &other)) return false;
  return true;
}

static bool should_measure(const kiln_chooser *chooser, kiln_nearness nearness) {
  kiln_nvrtc_info compiler;
  if (nearness >= (chooser->mode == KILN_TUNE_TUNED ? KILN_THIS_BUCKET : KILN_OTHER_BUCKET)) return false;
  return chooser->mode != KILN_TUNE_STATIC && (chooser->thorough || kiln_nvrtc_open(&compiler) == KILN_OK);
}

/* A call can do without its sweep, which takes more memory than it does, unless the GPU has failed. */
static kiln_status measure(kiln_chooser *chooser, const kiln_contest *contest, const kiln_call *call,
                           kiln_winner *winner) {
  kiln_status status = kiln_sweep(chooser, contest, call, winner);
  if (status == KILN_OK || status == KILN_DEVICE_ERROR || chooser->thorough) return status;
  if (winner->nearness == KILN_THIS_BUCKET)
    kiln_kernel_cache_unsaved(chooser->context->kernels, kiln_last_error());
  else if (!chooser->backlog)
    kiln_warn("%s is not tuned: %s", call->operation->name, kiln_last_error());
  kiln_kernel_cache_warn(chooser->context->kernels);
  return KILN_OK;
}

static kiln_status refuse_without_winner(const kiln_context *context, const kiln_contest *contest) {
  kiln_text call = {0};
  kiln_problem_describe(contest->problem, &call);
  kiln_set_error("KILN_REQUIRE_TUNE_CACHE is set, and %s has no winner on sm_%d for \"%s\"; `kiln tune production` "
                 "measures one",
                 context->winners.folder ? context->winners.folder : "the store", contest->target->arch,
                 kiln_text_get(&call));
  free(call.data);
  return KILN_STALE;
}

static kiln_status hold_contest(kiln_chooser *chooser, const kiln_contest *contest, const kiln_call *call,
                                kiln_choice *choice) {
  kiln_context *context = chooser->context;
  kiln_winner winner = kiln_winners_find(&context->winners, contest);
  if (should_measure(chooser, winner.nearness)) KILN_TRY(measure(chooser, contest, call, &winner));
  chooser->provisional |= winner.nearness != KILN_THIS_BUCKET;
  if (winner.nearness != KILN_NO_WINNER) {
    static const kiln_basis bases[] = {[KILN_OTHER_GPU] = KILN_CHOSEN_ELSEWHERE,
                                       [KILN_OTHER_BUCKET] = KILN_CHOSEN_BORROWED,
                                       [KILN_THIS_BUCKET] = KILN_CHOSEN_MEASURED};
    *choice = (kiln_choice){winner.op, bases[winner.nearness], winner.record};
    return KILN_OK;
  }
  if (chooser->for_user && context->requires_winners) return refuse_without_winner(context, contest);
  choice->basis = KILN_CHOSEN_BY_MODEL;
  return choose_by_model(context, call, &choice->op);
}

/* ---- Choosing ---- */

static kiln_status choose_among(kiln_chooser *chooser, const kiln_call *call, const kiln_candidate *candidates,
                                int count, kiln_choice *choice) {
  kiln_problem problem;
  kiln_contest contest = {&problem, call->target, candidates, 0};
  while (contest.count < count && !candidates[contest.count].declined) contest.count++;
  if (contest.count == 0)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: no operator can run on %s, which is sm_%d; Kiln needs sm_%d or later",
                     call->operation->name, call->target->name, call->target->arch, KILN_OLDEST_ARCH);
  *choice = (kiln_choice){candidates[0].op, KILN_CHOSEN_ALONE, NULL};
  if (!call->target->arch) return KILN_OK;

  kiln_problem_of(call, &problem);
  bool invariant = call->options.determinism == KILN_BATCH_INVARIANT;
  if (chooser->for_user && (!problem.recipe.handle || call->operation->make_handle))
    kiln_recorder_add(&chooser->context->recorder, &problem);
  if (!invariant && !needs_measuring(&contest, call)) return KILN_OK;
  if (!invariant && stands_in(&problem, call, candidates, count)) return hold_contest(chooser, &contest, call, choice);
  choice->basis = KILN_CHOSEN_FOR_GOOD;
  return choose_by_model(chooser->context, call, &choice->op);
}

static void trace(const kiln_call *call, const kiln_choice *choice) {
  kiln_text text = {0};
  kiln_call_describe(call, &text);
  fprintf(stderr, "kiln: %s: chose %s, %s\n", kiln_text_get(&text), kiln_operator_name_of(choice->op).text,
          kiln_basis_text(choice->basis));
  free(text.data);
}

kiln_status kiln_choose(kiln_chooser *chooser, const kiln_call *call, kiln_choice *choice) {
  kiln_candidate *candidates = NULL;
  int count = 0;
  KILN_TRY(kiln_rank(chooser->context, call, &candidates, &count));
  chooser->provisional |= kiln_trials_screen(&chooser->context->trials, call, chooser->trials, candidates, count);
  kiln_status status = choose_among(chooser, call, candidates, count, choice);
  free(candidates);
  if (status == KILN_OK && chooser->for_user && chooser->context->trace) trace(call, choice);
  return status;
}

static kiln_status choose_child(void *data, const kiln_call *call, kiln_operator *op) {
  if (op->family) return KILN_OK;
  kiln_chooser *chooser = data;
  kiln_choice choice;
  chooser->for_child = true;
  KILN_TRY(kiln_choose(chooser, call, &choice));
  if (choice.basis == KILN_CHOSEN_ELSEWHERE) chooser->child_loan = choice.record;
  *op = choice.op;
  return KILN_OK;
}

kiln_status kiln_discover(kiln_chooser *chooser, kiln_operator op, const kiln_call *call, kiln_artifact **artifact) {
  return kiln_artifact_create(op, call, (kiln_resolver){choose_child, chooser}, artifact);
}

static kiln_status resolve(kiln_chooser *chooser, const kiln_call *call, kiln_choice *choice,
                           kiln_artifact **artifact) {
  KILN_TRY(kiln_choose(chooser, call, choice));
  return kiln_discover(chooser, choice->op, call, artifact);
}

/* Sweep by sweep, a composite would leave most cores idle. Whatever fails here fails again where it matters. */
static void compile_ahead(const kiln_chooser *chooser, const kiln_call *call) {
  kiln_artifact backlog = {0}, *artifact = NULL;
  kiln_chooser scout = {chooser->context, chooser->mode, .thorough = chooser->thorough, .trials = chooser->trials,
                        .backlog = &backlog};
  kiln_choice choice;
  if (resolve(&scout, call, &choice, &artifact) == KILN_OK && backlog.kernel_count) {
    if (kiln_artifact_absorb(&backlog, artifact) == KILN_OK) kiln_artifact_compile(&backlog, chooser->context->kernels);
  } else {
    kiln_artifact_destroy(artifact);
  }
  free(backlog.kernels);
}

kiln_status kiln_resolve(kiln_chooser *chooser, const kiln_call *call, kiln_choice *choice, kiln_artifact **artifact) {
  if (chooser->mode != KILN_TUNE_STATIC && call->target->arch) compile_ahead(chooser, call);
  return resolve(chooser, call, choice, artifact);
}
