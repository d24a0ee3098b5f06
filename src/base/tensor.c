#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>

kiln_tensor kiln_tensor_view(void *data, kiln_dtype dtype, int32_t device, int32_t rank, const int64_t *shape) {
  kiln_tensor tensor = {.data = data, .dtype = dtype, .device = device, .rank = rank};
  if (rank > KILN_MAX_RANK) return tensor; /* the call that gets it says what is wrong */
  uint64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = (int64_t)stride;
    stride *= shape[axis] > 0 ? (uint64_t)shape[axis] : 1;
  }
  return tensor;
}

uint64_t kiln_tensor_bytes(const kiln_tensor *tensor) {
  return (uint64_t)kiln_tensor_elements(tensor) * (uint64_t)kiln_dtype_size(tensor->dtype);
}

bool kiln_tensor_pitch(const kiln_tensor *tensor, int rank, int64_t *pitch) {
  int64_t walked = 1;
  *pitch = 0;
  for (int axis = rank - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] <= 1) continue;
    if (walked == 1) *pitch = tensor->strides[axis];
    if (tensor->strides[axis] != *pitch * walked) return false;
    walked *= tensor->shape[axis];
  }
  return true;
}

bool kiln_tensor_dense(const kiln_tensor *tensor) {
  int64_t pitch;
  return kiln_tensor_elements(tensor) <= 1 || (kiln_tensor_pitch(tensor, tensor->rank, &pitch) && pitch == 1);
}

int64_t kiln_tensor_offset(const kiln_tensor *tensor, int rank, int64_t index) {
  int64_t offset = 0;
  for (int axis = rank - 1; axis >= 0; axis--) {
    offset += index % tensor->shape[axis] * tensor->strides[axis];
    index /= tensor->shape[axis];
  }
  return offset;
}

void kiln_tensor_span(const kiln_tensor *tensor, uintptr_t *first, uintptr_t *end) {
  *first = *end = (uintptr_t)tensor->data;
  if (kiln_tensor_elements(tensor) == 0) return;
  int size = kiln_dtype_size(tensor->dtype);
  *end += (uintptr_t)size;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * size;
    *(reach < 0 ? first : end) += (uintptr_t)reach;
  }
}

bool kiln_tensor_same(const kiln_tensor *a, const kiln_tensor *b) {
  if (a->data != b->data || a->dtype != b->dtype || a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++) {
    if (a->shape[axis] != b->shape[axis] || (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])) return false;
  }
  return true;
}

static bool holds(const kiln_tensor *tensor, const void *element) {
  uintptr_t first, end, address = (uintptr_t)element;
  kiln_tensor_span(tensor, &first, &end);
  return address >= first && address < end && (element == tensor->data || end - first == kiln_tensor_bytes(tensor));
}

bool kiln_tensor_overlap(const kiln_tensor *a, const kiln_tensor *b) {
  return kiln_tensor_elements(a) && kiln_tensor_elements(b) && (holds(a, b->data) || holds(b, a->data));
}

kiln_tensor kiln_tensor_slice(kiln_tensor tensor, int axis, int64_t first, int64_t count) {
  if (!kiln_tensor_present(&tensor)) return tensor;
  /* In integers, since a call that is only being described has NULL data. */
  int64_t bytes = first * tensor.strides[axis] * kiln_dtype_size(tensor.dtype);
  tensor.data = (void *)((uintptr_t)tensor.data + (uintptr_t)bytes);
  tensor.shape[axis] = count;
  return tensor;
}

kiln_tensor kiln_tensor_insert_axis(kiln_tensor tensor, int axis, int64_t size) {
  if (!kiln_tensor_present(&tensor)) return tensor;
  for (int later = tensor.rank++; later > axis; later--) {
    tensor.shape[later] = tensor.shape[later - 1];
    tensor.strides[later] = tensor.strides[later - 1];
  }
  tensor.shape[axis] = size;
  tensor.strides[axis] = 0;
  return tensor;
}

kiln_tensor kiln_tensor_split_axis(kiln_tensor tensor, int axis, int64_t outer) {
  if (!kiln_tensor_present(&tensor)) return tensor;
  tensor = kiln_tensor_insert_axis(tensor, axis, outer);
  tensor.shape[axis + 1] /= outer;
  tensor.strides[axis] = tensor.strides[axis + 1] * tensor.shape[axis + 1];
  return tensor;
}

kiln_shape_text kiln_tensor_shape_text(const kiln_tensor *tensor) {
  kiln_shape_text shape = {"a scalar"};
  size_t length = 0;
  for (int axis = 0; axis < tensor->rank && axis < KILN_MAX_RANK; axis++) {
    length += (size_t)snprintf(shape.text + length, sizeof shape.text - length, "%s%" PRId64, axis ? " x " : "",
                               tensor->shape[axis]);
  }
  return shape;
}
