/* kiln_run(): from arguments to a launch. */
#include "device/memory.h"
#include "dispatch/dispatch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Seconds between a provisional plan's looks at the store. */
static const double review_interval = 0.9;

static _Thread_local const kiln_artifact *last_artifact;

const kiln_artifact *kiln_last_artifact(void) { return last_artifact; }

/* ---- Plans ---- */

kiln_status kiln_make_ready(kiln_context *context, kiln_artifact **artifact, int device) {
  kiln_status status = kiln_artifact_compile(*artifact, context->kernels);
  if (status == KILN_OK && device != KILN_CPU) status = kiln_artifact_load(*artifact, device);
  if (status != KILN_OK) {
    kiln_artifact_destroy(*artifact);
    *artifact = NULL;
  }
  return status;
}

kiln_status kiln_prepare(kiln_context *context, kiln_operator op, const kiln_call *call, kiln_artifact **artifact) {
  KILN_TRY(kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, op, call, artifact));
  return kiln_make_ready(context, artifact, call->device);
}

static void stamp(kiln_plan *plan, const kiln_chooser *chooser) {
  plan->provisional = chooser->provisional;
  if (chooser->mode < plan->mode) plan->mode = chooser->mode;
  plan->review_at = kiln_rough_seconds() + review_interval;
}

/* Threads that race here each add a plan, and share its kernels. */
static kiln_status add_plan(const kiln_chooser *chooser, const kiln_call *call, kiln_artifact *artifact, int32_t mode,
                            kiln_plan **added) {
  kiln_context *context = chooser->context;
  KILN_TRY(kiln_make_ready(context, &artifact, call->device));
  kiln_plan *plan = calloc(1, sizeof *plan);
  kiln_status status = plan ? KILN_OK : KILN_NO_MEMORY();
  if (plan) {
    kiln_hash bucket = kiln_call_bucket(call);
    plan->artifact = artifact, plan->mode = mode;
    stamp(plan, chooser);
    kiln_mutex_lock(&context->mutex);
    plan->next = kiln_map_get(&context->plans, bucket);
    status = kiln_map_put(&context->plans, bucket, plan);
    kiln_mutex_unlock(&context->mutex);
    if (plan->next) kiln_memo_clear(&context->memo); /* it may point to the plan that this one replaces */
  }
  if (status == KILN_OK) {
    *added = plan;
  } else {
    kiln_artifact_destroy(artifact);
    free(plan);
  }
  return status;
}

static int32_t mode_of(const kiln_context *context, const kiln_call *call) {
  return call->options.tune_mode ? call->options.tune_mode : context->tune_mode;
}

static bool capturing(const kiln_call *call) {
  kiln_visit visit;
  if (call->device == KILN_CPU || kiln_device_enter(call->device, &visit) != KILN_OK) return false;
  bool result = kiln_stream_capturing(call->options.stream);
  kiln_device_leave(visit);
  return result;
}

static kiln_status make_plan(kiln_context *context, const kiln_call *call, kiln_plan **plan) {
  bool captured = capturing(call);
  kiln_chooser chooser = {context, captured ? KILN_TUNE_STATIC : mode_of(context, call), .for_user = true,
                          .trials = captured ? KILN_TRIALS_WARN : KILN_TRIALS_START};
  kiln_choice choice;
  kiln_artifact *artifact = NULL;
  KILN_TRY(kiln_resolve(&chooser, call, &choice, &artifact));
  return add_plan(&chooser, call, artifact, chooser.mode, plan);
}

static bool due_for_review(const kiln_context *context, const kiln_plan *plan, const kiln_call *call) {
  if (!plan->provisional) return false;
  bool more_eager = mode_of(context, call) < plan->mode;
  return (more_eager || (!context->frozen && kiln_rough_seconds() >= plan->review_at)) && !capturing(call);
}

/* Chooses again: by measuring if this call's mode is the first to ask for that, and otherwise from the store. */
static kiln_status review(kiln_context *context, const kiln_call *call, kiln_plan **plan) {
  kiln_plan *old = *plan;
  int32_t mode = mode_of(context, call);
  bool measures = mode < old->mode;
  kiln_chooser chooser = {context, measures ? mode : KILN_TUNE_STATIC, .for_user = measures,
                          .trials = KILN_TRIALS_START};
  kiln_choice choice;
  kiln_artifact *artifact = NULL;
  KILN_TRY(kiln_resolve(&chooser, call, &choice, &artifact));
  if (kiln_artifact_same_choices(artifact, old->artifact)) {
    kiln_artifact_destroy(artifact);
    stamp(old, &chooser);
    return KILN_OK;
  }
  if (context->trace && !measures) fprintf(stderr, "kiln: %s: picked up a new winner\n", call->operation->name);
  if (add_plan(&chooser, call, artifact, old->mode, plan) != KILN_OK) {
    kiln_warn("%s: a new winner cannot be used: %s", call->operation->name, kiln_last_error());
    old->provisional = false;
  }
  return KILN_OK;
}

/* A workspace may have been sized for a plan that has since been replaced, which then goes on serving it. */
static void fit_workspace(const kiln_call *call, kiln_plan **plan, uint64_t *scratch_bytes) {
  for (kiln_plan *older = (*plan)->next; older && *scratch_bytes > call->options.workspace_size; older = older->next) {
    uint64_t bytes = 0;
    if (kiln_artifact_rehearse(older->artifact, call, &bytes) == KILN_OK && bytes <= call->options.workspace_size)
      *plan = older, *scratch_bytes = bytes;
  }
}

static kiln_status find_plan(kiln_context *context, const kiln_call *call, kiln_plan **plan, uint64_t *scratch_bytes) {
  kiln_hash bucket = kiln_call_bucket(call);
  kiln_mutex_lock(&context->mutex);
  *plan = kiln_map_get(&context->plans, bucket);
  kiln_mutex_unlock(&context->mutex);
  for (; *plan; *plan = (*plan)->next) {
    kiln_status status = kiln_artifact_rehearse((*plan)->artifact, call, scratch_bytes);
    if (status == KILN_STALE) continue;
    if (status != KILN_OK || !due_for_review(context, *plan, call)) return status;
    break;
  }
  KILN_TRY((*plan ? review : make_plan)(context, call, plan));
  return kiln_artifact_rehearse((*plan)->artifact, call, scratch_bytes);
}

/* ---- Launching ---- */

static kiln_status launch_with_scratch(kiln_artifact *artifact, const kiln_call *call, uint64_t bytes) {
  const kiln_options *options = &call->options;
  void *scratch = options->workspace;
  if (bytes == 0) return kiln_artifact_launch(artifact, call, NULL);
  if (scratch && options->workspace_size < bytes)
    return KILN_FAIL(KILN_INVALID, "%s: the workspace has %" PRIu64 " bytes, and the call needs %" PRIu64,
                     call->operation->name, options->workspace_size, bytes);

  if (!options->workspace) {
    KILN_TRY((options->allocate ? options->allocate : kiln_pool_allocate)(options->allocator, call->device, bytes,
                                                                          options->stream, &scratch));
  }
  kiln_status status = scratch && (uintptr_t)scratch % KILN_MEMORY_ALIGNMENT == 0
                           ? kiln_artifact_launch(artifact, call, scratch)
                           : KILN_FAIL(KILN_INVALID, "%s: scratch memory at %p is not aligned to %d bytes",
                                       call->operation->name, scratch, KILN_MEMORY_ALIGNMENT);
  if (!options->workspace)
    (options->release ? options->release : kiln_pool_release)(options->allocator, call->device, scratch,
                                                              options->stream);
  return status;
}

kiln_status kiln_launch(kiln_artifact *artifact, const kiln_call *call, uint64_t scratch_bytes) {
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(call->device, &visit));
  kiln_status status = launch_with_scratch(artifact, call, scratch_bytes);
  kiln_device_leave(visit);
  return status;
}

kiln_status kiln_execute(kiln_artifact *artifact, const kiln_call *call) {
  uint64_t scratch_bytes = 0;
  KILN_TRY(kiln_call_check_memory(call));
  KILN_TRY(kiln_artifact_rehearse(artifact, call, &scratch_bytes));
  return kiln_launch(artifact, call, scratch_bytes);
}

/* Leaves the plan NULL for an empty call. */
static kiln_status settle(kiln_context *context, const kiln_header *args, const kiln_options *options,
                          kiln_settled_call *settled) {
  const kiln_operation *operation = NULL;
  kiln_signature signature;
  kiln_call *call = &settled->call;
  KILN_TRY(kiln_context_operation(context, args, &operation));
  int num_sms = context->num_sms;
  kiln_sign(&signature, operation, args, options, num_sms, KILN_MEMORY_ALIGNMENT);
  if (kiln_memo_recall(&context->memo, &signature, args, settled) && !due_for_review(context, settled->plan, call))
    return KILN_OK;

  settled->plan = NULL;
  KILN_TRY(kiln_context_bind(context, args, options, NULL, call));
  KILN_TRY(kiln_call_check_memory(call));
  if (call->empty) return KILN_OK;
  KILN_TRY(find_plan(context, call, &settled->plan, &settled->scratch_bytes));
  if (num_sms == context->num_sms) kiln_memo_keep(&context->memo, &signature, args, settled);
  return KILN_OK;
}

kiln_status kiln_run(kiln_context *context, const kiln_header *args, const kiln_options *options) {
  kiln_settled_call settled;
  last_artifact = NULL;
  KILN_TRY(settle(context, args, options, &settled));
  if (!settled.plan) return KILN_OK;
  if (settled.call.options.workspace) fit_workspace(&settled.call, &settled.plan, &settled.scratch_bytes);
  last_artifact = settled.plan->artifact;
  return kiln_launch(settled.plan->artifact, &settled.call, settled.scratch_bytes);
}

kiln_status kiln_workspace_size(kiln_context *context, const kiln_header *args, const kiln_options *options,
                                uint64_t *bytes) {
  kiln_call call;
  kiln_plan *plan = NULL;
  if (!bytes) return KILN_FAIL(KILN_INVALID, "there is nowhere to put the size: the pointer is NULL");
  *bytes = 0;
  KILN_TRY(kiln_context_bind(context, args, options, NULL, &call));
  return call.empty ? KILN_OK : find_plan(context, &call, &plan, bytes);
}
