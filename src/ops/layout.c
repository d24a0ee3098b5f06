#include "ops/layout.h"

#include "base/integer.h"

_Static_assert((int)F32 == KILN_FLOAT32 && (int)F16 == KILN_FLOAT16 && (int)BF16 == KILN_BFLOAT16 &&
                   (int)I32 == KILN_INT32 && (int)I64 == KILN_INT64 && (int)BOOL8 == KILN_BOOL &&
                   (int)E4M3 == KILN_FLOAT8_E4M3 && (int)E5M2 == KILN_FLOAT8_E5M2,
               "kernels are given kiln_dtype's values");

strided kiln_strided(const kiln_tensor *tensor, int rank) {
  strided layout = {0};
  for (int axis = 0; axis < rank; axis++) {
    int64_t size = tensor->shape[axis], stride = tensor->strides[axis];
    if (size <= 1) continue;
    if (layout.rank == 0 || layout.strides[layout.rank - 1] != size * stride) layout.shape[layout.rank++] = 1;
    layout.shape[layout.rank - 1] *= size;
    layout.strides[layout.rank - 1] = stride;
  }
  return layout;
}

strided_rows kiln_strided_rows(const kiln_tensor *tensor) {
  return (strided_rows){tensor->data, kiln_strided(tensor, tensor->rank - 1), kiln_tensor_step(tensor)};
}

int kiln_widest_vector(const kiln_tensor *tensor, int most) {
  int last = tensor->rank - 1;
  if (tensor->strides[last] != 1) return 1;
  uint64_t size = (uint64_t)kiln_dtype_size(tensor->dtype), starts = (uintptr_t)tensor->data;
  for (int axis = 0; axis < last; axis++)
    if (tensor->shape[axis] > 1) starts |= (uint64_t)tensor->strides[axis] * size;
  /* No access is wider than 16 bytes, so that alignment serves every vector. */
  while (most > 1 && (tensor->shape[last] % most || starts % 16 % ((uint64_t)most * size))) most /= 2;
  return most;
}

int64_t kiln_looping_blocks(const kiln_call *call, int64_t tasks) {
  return kiln_min(tasks, 32LL * call->target->sm_count);
}

const char *kiln_declines_unless_flat(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_operation *operation = call->operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (!kiln_field_is_tensor(field)) continue;
    const kiln_tensor *tensor = kiln_member(&call->args.header, field->offset);
    if (!kiln_tensor_dense(tensor) || (uintptr_t)tensor->data % 16)
      return "it needs dense tensors that start on 16-byte boundaries";
  }
  return NULL;
}

double kiln_estimate_streaming(const kiln_call *call, const void *config) {
  (void)config;
  return kiln_streaming_time(kiln_call_bytes(call));
}
