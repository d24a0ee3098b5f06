/* Walking rows on the CPU. */
#ifndef KILN_OPS_ROWS_CPU_H
#define KILN_OPS_ROWS_CPU_H

#include "base/system.h"
#include "ops/rows/rows.h"

/* One row of a tensor. An absent one reads as 0, and ignores what is written to it. */
typedef struct {
  const kiln_tensor *tensor;
  int64_t start, step;
} kiln_row;

static inline kiln_row kiln_row_of(const kiln_tensor *tensor, int64_t row) {
  return (kiln_row){tensor, kiln_tensor_offset(tensor, tensor->rank - 1, row), kiln_tensor_step(tensor)};
}

static inline double kiln_row_get(kiln_row row, int64_t i) {
  return kiln_tensor_present(row.tensor) ? kiln_tensor_get(row.tensor, row.start + i * row.step) : 0;
}

static inline void kiln_row_set(kiln_row row, int64_t i, double value) {
  if (kiln_tensor_present(row.tensor)) kiln_tensor_set(row.tensor, row.start + i * row.step, value);
}

/* The `index`th element of a tensor with one for each row. */
static inline double kiln_element_get(const kiln_tensor *tensor, int64_t index) {
  return kiln_tensor_present(tensor) ? kiln_tensor_get(tensor, kiln_tensor_offset(tensor, tensor->rank, index)) : 0;
}

static inline void kiln_element_set(const kiln_tensor *tensor, int64_t index, double value) {
  if (kiln_tensor_present(tensor)) kiln_tensor_set(tensor, kiln_tensor_offset(tensor, tensor->rank, index), value);
}

/* The same for integers, which a double would round. */
static inline int64_t kiln_integer_get(const kiln_tensor *tensor, int64_t index) {
  int64_t offset = kiln_tensor_offset(tensor, tensor->rank, index);
  return tensor->dtype == KILN_INT64 ? ((const int64_t *)tensor->data)[offset]
                                     : ((const int32_t *)tensor->data)[offset];
}

/* Calls task(call, i) for each i below `count`, on as many threads as the call is worth. */
static inline kiln_status kiln_for_each(const kiln_call *call, int64_t count, kiln_task task) {
  return kiln_parallel_for(count, kiln_threads_for(4 * kiln_call_bytes(call)), task, (void *)call);
}

/* Defines kiln_NAME_cpu. */
#define KILN_CPU_FAMILY(op, function)   \
  const kiln_family kiln_##op##_cpu = { \
      .name = #op "_cpu", .operation = &kiln_##op##_operation, .tier = KILN_TIER_CPU, .run = (function)}

#endif
