/* Questions about tensor views, and views of views. */
#ifndef KILN_BASE_TENSOR_H
#define KILN_BASE_TENSOR_H

#include "base/dtype.h"

static inline bool kiln_tensor_present(const kiln_tensor *tensor) { return tensor->dtype != KILN_NO_DTYPE; }

/* The stride of the last dimension; 0 for an absent tensor. */
static inline int64_t kiln_tensor_step(const kiln_tensor *tensor) {
  return tensor->rank ? tensor->strides[tensor->rank - 1] : 0;
}

static inline int64_t kiln_tensor_elements(const kiln_tensor *tensor) {
  uint64_t elements = kiln_tensor_present(tensor);
  for (int axis = 0; axis < tensor->rank && axis < KILN_MAX_RANK; axis++) elements *= (uint64_t)tensor->shape[axis];
  return (int64_t)elements;
}

/* Whether the elements lie in row-major order with no gaps. */
bool kiln_tensor_dense(const kiln_tensor *tensor);

/* Whether dimension `axis` has a stride of 1, and every run along it starts on a 16-byte boundary. */
static inline bool kiln_tensor_vectorizable(const kiln_tensor *tensor, int axis) {
  if (tensor->shape[axis] > 1 && tensor->strides[axis] != 1) return false;
  uint64_t strides = 0;
  for (int other = 0; other < tensor->rank; other++) {
    if (other != axis && tensor->shape[other] > 1) strides |= (uint64_t)tensor->strides[other];
  }
  return ((uintptr_t)tensor->data | strides * (uint64_t)kiln_dtype_size(tensor->dtype)) % 16 == 0;
}

/* The offset, in elements, of the `index`th position in the first `rank` dimensions, counted in row-major order. */
int64_t kiln_tensor_offset(const kiln_tensor *tensor, int rank, int64_t index);

/* Whether the first `rank` dimensions can be walked with one stride, and if so which. */
bool kiln_tensor_pitch(const kiln_tensor *tensor, int rank, int64_t *pitch);

/* The elements' addresses lie in [*first, *end). */
void kiln_tensor_span(const kiln_tensor *tensor, uintptr_t *first, uintptr_t *end);

/* Whether two views have the same elements in the same order. */
bool kiln_tensor_same(const kiln_tensor *a, const kiln_tensor *b);

/* Whether two views are known to share memory: they start together, or one has no gaps and holds the other's first
 * element. Views that merely interleave, such as column ranges of one matrix, are given the benefit of the doubt. */
bool kiln_tensor_overlap(const kiln_tensor *a, const kiln_tensor *b);

/* The element at an offset, on the CPU. */
static inline double kiln_tensor_get(const kiln_tensor *tensor, int64_t offset) {
  return kiln_load(tensor->data, tensor->dtype, offset);
}

static inline void kiln_tensor_set(const kiln_tensor *tensor, int64_t offset, double value) {
  kiln_store(tensor->data, tensor->dtype, offset, value);
}

/* Views. Each gives an absent tensor back unchanged. */
kiln_tensor kiln_tensor_slice(kiln_tensor tensor, int axis, int64_t first, int64_t count);

static inline kiln_tensor kiln_tensor_transpose(kiln_tensor tensor, int axis, int other_axis) {
  kiln_tensor view = tensor;
  view.shape[axis] = tensor.shape[other_axis];
  view.strides[axis] = tensor.strides[other_axis];
  view.shape[other_axis] = tensor.shape[axis];
  view.strides[other_axis] = tensor.strides[axis];
  return view;
}

kiln_tensor kiln_tensor_insert_axis(kiln_tensor tensor, int axis, int64_t size); /* with a stride of 0 */
kiln_tensor kiln_tensor_split_axis(kiln_tensor tensor, int axis, int64_t outer); /* n into (outer, n / outer) */

/* A shape as text, such as "8 x 64". */
typedef struct {
  char text[KILN_MAX_RANK * 23];
} kiln_shape_text;
kiln_shape_text kiln_tensor_shape_text(const kiln_tensor *tensor);

#endif
