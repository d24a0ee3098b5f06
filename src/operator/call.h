/* A call: an operation's arguments after checking, with its sizes, target and options. */
#ifndef KILN_OPERATOR_CALL_H
#define KILN_OPERATOR_CALL_H

#include "base/map.h"
#include "base/text.h"
#include "device/gpu.h"
#include "operator/operation.h"

/* Room for any operation's argument struct. */
typedef union {
  kiln_header header;
  _Alignas(8) char bytes[KILN_MAX_ARGS_SIZE];
} kiln_any_args;

/* What a parent may add about a child call whose rows are the valid tokens of a padded batch, moved to the front. No
 * other row's results are read, so a family may skip those rows or ignore all this. It is no part of the contract. */
typedef struct {
  int64_t longest;      /* no sequence has more tokens; 0 if the call is not packed */
  const int32_t *count; /* of the valid tokens, in device memory; an earlier kernel writes it */
} kiln_packing;

struct kiln_call {
  const kiln_operation *operation;
  const kiln_target *target;
  int device;
  kiln_options options;
  int64_t size[KILN_MAX_DIMENSIONS]; /* by dimension; 0 for one that only absent tensors have */
  bool empty;                        /* no output has an element, so there is nothing to do */
  kiln_packing packing;
  kiln_any_args args;
};

static inline bool kiln_call_packed(const kiln_call *call) { return call->packing.longest > 0; }

static inline const void *kiln_call_args(const kiln_call *call) { return &call->args; }

/* A tensor field's view. Like kiln_member(), it leaves constness to the caller. */
static inline kiln_tensor *kiln_call_tensor(const kiln_call *call, const kiln_field *field) {
  return kiln_member(&call->args.header, field->offset);
}

/* Checks all but the tensors' memory, so their data may be NULL. `options` may be NULL. With a NULL target the call
 * is for the tensors' own device. Messages start with the operation's name. */
kiln_status kiln_call_bind(kiln_call *call, const kiln_operation *operation, const kiln_header *args,
                           const kiln_options *options, const kiln_target *target);

/* Checks the caller's options, which may be NULL, and copies them into a whole struct. */
kiln_status kiln_options_read(kiln_options *options, const kiln_options *given);

/* kiln_args_shape_outputs(), for a known operation. */
kiln_status kiln_call_shape_outputs(const kiln_operation *operation, kiln_header *args);

/* Gives the call a budget of SMs, which families see as its target's count. */
kiln_status kiln_call_limit_sms(kiln_call *call, int count);

/* Refuses null and misaligned data, and outputs that overlap themselves or another tensor. */
kiln_status kiln_call_check_memory(const kiln_call *call);

/* All that a kernel may be specialised on: the call without its run-time sizes, reals and addresses. */
kiln_hash kiln_call_contract(const kiln_call *call);

/* The contract, the device and the run-time sizes rounded up to a geometric scale. Calls alike in it share a choice. */
kiln_hash kiln_call_bucket(const kiln_call *call);

/* The top of a size's bucket: the next of 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. */
int64_t kiln_bucket_of(int64_t size);

static inline bool kiln_options_tolerant(const kiln_options *options) { return options->atol > 0 || options->rtol > 0; }

/* The dtype that matrix operands of `dtype` may be rounded to under the call's precision and tolerance. */
kiln_dtype kiln_call_operand_dtype(const kiln_call *call, kiln_dtype dtype);

/* The work that the call asks for, and the least memory traffic that can do it. */
double kiln_call_flops(const kiln_call *call);
double kiln_call_bytes(const kiln_call *call);

/* Adds a line such as "gemm B=1 M=8 N=32 K=64 float16" to `text`. */
void kiln_call_describe(const kiln_call *call, kiln_text *text);

/* The names of the options' values, each list ending with NULL. */
KILN_PRIVATE extern const char *const kiln_precision_names[];
KILN_PRIVATE extern const char *const kiln_tune_mode_names[];
KILN_PRIVATE extern const char *const kiln_determinism_names[];

#endif
