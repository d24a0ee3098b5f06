/* The walks over an operator's `run`: discovering, rehearsing and launching. */
#include "operator/job.h"

#include "base/integer.h"
#include "device/memory.h"
#include "operator/artifact.h"

#include <stdlib.h>

/* More than any device has, and little enough that sums do not overflow. */
#define MAX_REQUEST ((uint64_t)1 << 52)

typedef enum { DISCOVER, REHEARSE, LAUNCH } job_mode;

struct kiln_job {
  job_mode mode;
  const kiln_artifact *artifact;
  kiln_artifact *growing; /* the same, while discovering */
  kiln_resolver resolver;
  kiln_operator op; /* the innermost */
  const kiln_call *call;
  int32_t precision; /* of its children */
  void *stream;
  uintptr_t scratch;
  int64_t scratch_used, scratch_peak; /* after the zeroed bytes */
  uint64_t zeroed_peak;
};

static kiln_status walk(kiln_job *job, kiln_operator op, const kiln_call *call) {
  bool computes = op.family->tier == KILN_TIER_CPU && !op.family->composite;
  if (call->empty || (computes && job->mode != LAUNCH)) return KILN_OK;

  const kiln_call *parent = job->call;
  kiln_operator parent_op = job->op;
  int64_t scratch_used = job->scratch_used;
  int32_t precision = job->precision;
  job->call = call, job->op = op, job->precision = call->options.precision;
  kiln_status status = op.family->run(job, call, op.config);
  job->call = parent, job->op = parent_op, job->precision = precision;
  job->scratch_used = scratch_used;
  return status;
}

kiln_status kiln_job_launch(kiln_job *job, const kiln_kernel_spec *spec, int64_t blocks, const void *params) {
  bool known = job->mode == LAUNCH && job->artifact->kernel_count == 1; /* its rehearsal found it */
  for (int i = 0; i < job->artifact->kernel_count; i++) {
    const kiln_bound_kernel *bound = &job->artifact->kernels[i];
    if (known || kiln_kernel_spec_equal(&bound->spec, spec))
      return job->mode == LAUNCH && blocks ? kiln_kernel_launch(bound->kernel, blocks, params, job->stream) : KILN_OK;
  }
  if (job->mode == DISCOVER) return kiln_artifact_add_kernel(job->growing, spec);
  return KILN_FAIL(KILN_STALE, "%s was compiled for other arguments", spec->entry);
}

static kiln_status add_child(kiln_artifact *artifact, kiln_child child) {
  kiln_child *children = realloc(artifact->children, (size_t)(artifact->child_count + 1) * sizeof *children);
  if (!children) return KILN_NO_MEMORY();
  children[artifact->child_count++] = child;
  artifact->children = children;
  return KILN_OK;
}

static kiln_status find_child(kiln_job *job, const kiln_call *call, kiln_preference prefer, kiln_operator *op) {
  kiln_hash contract = kiln_call_contract(call);
  for (int i = 0; i < job->artifact->child_count; i++) {
    *op = job->artifact->children[i].op;
    if (kiln_hash_equal(job->artifact->children[i].contract, contract) && !kiln_operator_declines(*op, call))
      return KILN_OK;
  }
  if (job->mode != DISCOVER) return KILN_FAIL(KILN_STALE, "%s was compiled for other arguments", call->operation->name);
  *op = prefer ? prefer(call) : (kiln_operator){0};
  KILN_TRY(job->resolver.choose(job->resolver.data, call, op));
  return add_child(job->growing, (kiln_child){contract, *op});
}

kiln_status kiln_job_call(kiln_job *job, const kiln_operation *operation, const kiln_header *args) {
  return kiln_job_call_preferring(job, operation, args, NULL);
}

static kiln_status bind_child(const kiln_job *job, const kiln_operation *operation, const kiln_header *args,
                              kiln_call *child) {
  kiln_options options = job->call->options;
  options.precision = job->precision;
  if (job->op.family->tier == KILN_TIER_TUNED && kiln_options_tolerant(&options)) {
    if (options.precision == KILN_PRECISION_AUTO) options.precision = KILN_PRECISION_FP16;
    options.atol = options.rtol = 0;
  }
  return kiln_call_bind(child, operation, args, &options, job->call->target);
}

kiln_status kiln_job_call_preferring(kiln_job *job, const kiln_operation *operation, const kiln_header *args,
                                     kiln_preference prefer) {
  kiln_call child;
  KILN_TRY(bind_child(job, operation, args, &child));
  if (child.empty) return KILN_OK;
  kiln_operator op;
  KILN_TRY(find_child(job, &child, prefer, &op));
  return walk(job, op, &child);
}

kiln_status kiln_job_call_packed(kiln_job *job, const kiln_operation *operation, const kiln_header *args,
                                 const kiln_header *padded, kiln_packing packing) {
  kiln_call child;
  KILN_TRY(bind_child(job, operation, padded, &child));
  if (child.empty) return KILN_OK;
  kiln_operator op;
  KILN_TRY(find_child(job, &child, NULL, &op));
  if (args != padded) {
    KILN_TRY(bind_child(job, operation, args, &child));
    if (kiln_operator_declines(op, &child)) KILN_TRY(find_child(job, &child, NULL, &op));
  }
  child.packing = packing;
  return walk(job, op, &child);
}

void kiln_job_set_precision(kiln_job *job, int32_t precision) { job->precision = precision; }

kiln_operator kiln_job_operator(const kiln_job *job) { return job->op; }

const kiln_call *kiln_job_current_call(const kiln_job *job) { return job->call; }

int32_t kiln_job_num_sms(const kiln_job *job) { return job->call->target->sm_count; }

void *kiln_job_workspace(kiln_job *job, uint64_t bytes) {
  void *data = (void *)(job->scratch + job->artifact->zeroed_bytes + (uintptr_t)job->scratch_used);
  job->scratch_used += kiln_round_up((int64_t)(bytes < MAX_REQUEST ? bytes : MAX_REQUEST), KILN_MEMORY_ALIGNMENT);
  job->scratch_peak = kiln_max(job->scratch_peak, job->scratch_used);
  return data;
}

void *kiln_job_zeroed(kiln_job *job, uint64_t bytes) {
  if (bytes > job->zeroed_peak) job->zeroed_peak = bytes < MAX_REQUEST ? bytes : MAX_REQUEST;
  return (void *)job->scratch;
}

kiln_tensor kiln_job_scratch(kiln_job *job, kiln_dtype dtype, int rank, const int64_t *shape) {
  kiln_tensor tensor = kiln_tensor_view(NULL, dtype, job->call->device, rank, shape);
  tensor.data = kiln_job_workspace(job, kiln_tensor_bytes(&tensor));
  return tensor;
}

kiln_status kiln_job_tensor_map(kiln_job *job, tensor_map *map, const kiln_tensor *tensor, kiln_box box) {
  return job->mode == LAUNCH ? kiln_tensor_map_encode(map, tensor, box) : KILN_OK;
}

kiln_status kiln_artifact_create(kiln_operator op, const kiln_call *call, kiln_resolver resolver,
                                 kiln_artifact **artifact) {
  *artifact = NULL;
  KILN_TRY(kiln_operator_check_call(op, call));
  kiln_artifact *created = malloc(sizeof *created);
  if (!created) return KILN_NO_MEMORY();
  *created = (kiln_artifact){.op = op, .arch = call->target->arch};
  kiln_graphs_init(&created->graphs);

  kiln_job job = {.mode = DISCOVER, .artifact = created, .growing = created, .resolver = resolver};
  kiln_status status = walk(&job, op, call);
  /* The room to spare lets it serve somewhat larger calls too. */
  if (job.zeroed_peak)
    created->zeroed_bytes = kiln_max(kiln_round_up_power(2 * (int64_t)job.zeroed_peak), KILN_MEMORY_ALIGNMENT);
  if (status == KILN_OK)
    *artifact = created;
  else
    kiln_artifact_destroy(created);
  return status;
}

kiln_status kiln_artifact_rehearse(const kiln_artifact *artifact, const kiln_call *call, uint64_t *scratch_bytes) {
  const kiln_family *family = artifact->op.family;
  const char *reason = family->operation != call->operation   ? "it is for another operation"
                       : artifact->arch != call->target->arch ? "it was compiled for another architecture"
                                                              : kiln_operator_declines(artifact->op, call);
  if (reason) return KILN_FAIL(KILN_STALE, "%s cannot serve the call: %s", family->name, reason);
  return kiln_artifact_rehearse_accepted(artifact, call, scratch_bytes);
}

kiln_status kiln_artifact_rehearse_accepted(const kiln_artifact *artifact, const kiln_call *call,
                                            uint64_t *scratch_bytes) {
  kiln_job job = {.mode = REHEARSE, .artifact = artifact};
  KILN_TRY(walk(&job, artifact->op, call));
  if (job.zeroed_peak > artifact->zeroed_bytes)
    return KILN_FAIL(KILN_STALE, "%s was compiled for a smaller call", artifact->op.family->name);
  *scratch_bytes = artifact->zeroed_bytes + (uint64_t)job.scratch_peak;
  return KILN_OK;
}

static kiln_status enqueue(void *data, void *stream) {
  kiln_job *job = data;
  job->stream = stream;
  return walk(job, job->artifact->op, job->call);
}

/* The contract covers the options and the texts. A handle's address may be used again, and its serial is not. */
static kiln_hash graph_key(const kiln_call *call, uintptr_t scratch) {
  const kiln_operation *operation = call->operation;
  kiln_hash parts[3 + KILN_MAX_FIELDS] = {
      kiln_call_contract(call), kiln_hash_bytes(&call->args, operation->args_size), {scratch, 0}};
  size_t count = 3;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++)
    if (field->type == KILN_FIELD_HANDLE)
      parts[count++].low = kiln_handle_serial(kiln_member(&call->args.header, field->offset));
  return kiln_hash_bytes(parts, count * sizeof *parts);
}

kiln_status kiln_artifact_launch(kiln_artifact *artifact, const kiln_call *call, void *scratch) {
  void *stream = call->options.stream;
  kiln_job job = {.mode = LAUNCH, .artifact = artifact, .call = call, .scratch = (uintptr_t)scratch};
  if (artifact->zeroed_bytes > (scratch == call->options.workspace ? call->options.workspace_zeroed : 0))
    KILN_TRY(kiln_memory_set(call->device, scratch, 0, artifact->zeroed_bytes, stream));
  if (!artifact->op.family->graph || call->empty || kiln_stream_capturing(stream)) return enqueue(&job, stream);

  return kiln_graphs_launch(&artifact->graphs, graph_key(call, job.scratch), enqueue, &job, stream);
}
