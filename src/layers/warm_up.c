/* Making every plan that a server will need, before its first request. */
#include "base/integer.h"
#include "dispatch/context.h"
#include "layers/transformer.h"

/* Makes each of the call's tensors dense, with this many sequences of this length. */
static void resize(kiln_transformer_args *args, int64_t batch, int64_t length) {
  const kiln_operation *operation = &kiln_transformer_operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    kiln_tensor *tensor = kiln_member(&args->header, field->offset);
    if (!kiln_field_is_tensor(field) || !kiln_tensor_present(tensor)) continue;
    kiln_tensor old = *tensor;
    old.shape[0] = batch;
    if (field->shape[1] == TRANSFORMER_S) old.shape[1] = length;
    *tensor = kiln_tensor_view(NULL, old.dtype, old.device, old.rank, old.shape);
  }
}

/* The top of the next bucket, or `most` if that is less. */
static int64_t next_size(int64_t size, int64_t most) {
  return size == most ? most + 1 : kiln_min(kiln_bucket_of(size + 1), most);
}

kiln_status kiln_model_warm_up(kiln_context *context, const kiln_transformer_args *largest,
                               const kiln_options *options) {
  kiln_call call;
  KILN_TRY(kiln_context_bind(context, largest ? &largest->header : NULL, options, NULL, &call));
  if (call.operation != &kiln_transformer_operation)
    return KILN_FAIL(KILN_INVALID, "kiln_model_warm_up: the arguments are for %s", call.operation->name);
  kiln_transformer_args args = *(const kiln_transformer_args *)kiln_call_args(&call);
  int64_t most_sequences = call.size[TRANSFORMER_B], longest = call.size[TRANSFORMER_S];
  for (int64_t batch = 1; batch <= most_sequences; batch = next_size(batch, most_sequences)) {
    for (int64_t length = 1; length <= longest; length = next_size(length, longest)) {
      uint64_t bytes = 0;
      resize(&args, batch, length);
      KILN_TRY(kiln_workspace_size(context, &args.header, options, &bytes));
    }
  }
  return KILN_OK;
}
