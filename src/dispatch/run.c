/* kiln_run(): from arguments to a launch. */
#include "device/memory.h"
#include "dispatch/dispatch.h"

#include <inttypes.h>

static _Thread_local const kiln_artifact *last_artifact;

const kiln_artifact *kiln_last_artifact(void) { return last_artifact; }

kiln_status kiln_prepare(kiln_context *context, kiln_operator op, const kiln_call *call, kiln_artifact **artifact) {
  KILN_TRY(kiln_artifact_create(op, call, kiln_context_resolver(context), artifact));
  kiln_status status = kiln_artifact_compile(*artifact, context->kernels);
  if (status == KILN_OK) status = kiln_artifact_load(*artifact, call->device);
  if (status != KILN_OK) {
    kiln_artifact_destroy(*artifact);
    *artifact = NULL;
  }
  return status;
}

/* The cold path. Threads that race here each add an artifact, and share its kernels. */
static kiln_status add_artifact(kiln_context *context, kiln_hash bucket, const kiln_call *call,
                                kiln_artifact **artifact) {
  kiln_resolver resolver = kiln_context_resolver(context);
  kiln_operator op;
  KILN_TRY(resolver.choose(resolver.data, call, &op));
  KILN_TRY(kiln_prepare(context, op, call, artifact));
  kiln_mutex_lock(&context->mutex);
  (*artifact)->next = kiln_map_get(&context->artifacts, bucket);
  kiln_status status = kiln_map_put(&context->artifacts, bucket, *artifact);
  kiln_mutex_unlock(&context->mutex);
  if (status != KILN_OK) kiln_artifact_destroy(*artifact);
  return status;
}

static kiln_status find_artifact(kiln_context *context, const kiln_call *call, kiln_artifact **artifact,
                                 uint64_t *scratch_bytes) {
  kiln_hash bucket = kiln_call_bucket(call);
  kiln_mutex_lock(&context->mutex);
  *artifact = kiln_map_get(&context->artifacts, bucket);
  kiln_mutex_unlock(&context->mutex);
  for (; *artifact; *artifact = (*artifact)->next) {
    kiln_status status = kiln_artifact_rehearse(*artifact, call, scratch_bytes);
    if (status != KILN_STALE) return status;
  }
  KILN_TRY(add_artifact(context, bucket, call, artifact));
  return kiln_artifact_rehearse(*artifact, call, scratch_bytes);
}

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

static kiln_status launch(kiln_artifact *artifact, const kiln_call *call, uint64_t scratch_bytes) {
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(call->device, &visit));
  kiln_status status = launch_with_scratch(artifact, call, scratch_bytes);
  kiln_device_leave(visit);
  return status;
}

kiln_status kiln_execute(kiln_artifact *artifact, const kiln_call *call) {
  uint64_t scratch_bytes;
  KILN_TRY(kiln_call_check_memory(call));
  KILN_TRY(kiln_artifact_rehearse(artifact, call, &scratch_bytes));
  return launch(artifact, call, scratch_bytes);
}

static kiln_status bind(const kiln_context *context, const kiln_header *args, const kiln_options *options,
                        kiln_call *call) {
  if (!context) return KILN_FAIL(KILN_INVALID, "the context is NULL");
  const kiln_operation *operation;
  KILN_TRY(kiln_catalog_operation(context->catalog, args, &operation));
  return kiln_call_bind(call, operation, args, options, NULL);
}

kiln_status kiln_run(kiln_context *context, const kiln_header *args, const kiln_options *options) {
  kiln_call call;
  last_artifact = NULL;
  KILN_TRY(bind(context, args, options, &call));
  KILN_TRY(kiln_call_check_memory(&call));
  if (call.empty) return KILN_OK;

  kiln_artifact *artifact;
  uint64_t scratch_bytes;
  KILN_TRY(find_artifact(context, &call, &artifact, &scratch_bytes));
  last_artifact = artifact;
  return launch(artifact, &call, scratch_bytes);
}

kiln_status kiln_workspace_size(kiln_context *context, const kiln_header *args, const kiln_options *options,
                                uint64_t *bytes) {
  kiln_call call;
  kiln_artifact *artifact;
  *bytes = 0;
  KILN_TRY(bind(context, args, options, &call));
  return call.empty ? KILN_OK : find_artifact(context, &call, &artifact, bytes);
}
