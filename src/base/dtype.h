/* Element types on the host. */
#ifndef KILN_BASE_DTYPE_H
#define KILN_BASE_DTYPE_H

#include "base/status.h"

#include <stdbool.h>

enum { KILN_DTYPE_COUNT = KILN_FLOAT8_E5M2 + 1 };

/* Sets of dtypes. */
#define KILN_DTYPE_BIT(dtype) (1U << (dtype))
#define KILN_HALVES (KILN_DTYPE_BIT(KILN_FLOAT16) | KILN_DTYPE_BIT(KILN_BFLOAT16))
#define KILN_FLOATS (KILN_DTYPE_BIT(KILN_FLOAT32) | KILN_HALVES)
#define KILN_FP8S (KILN_DTYPE_BIT(KILN_FLOAT8_E4M3) | KILN_DTYPE_BIT(KILN_FLOAT8_E5M2))
#define KILN_INDICES (KILN_DTYPE_BIT(KILN_INT32) | KILN_DTYPE_BIT(KILN_INT64))

static inline bool kiln_dtype_in(int dtype, unsigned set) {
  return dtype > 0 && dtype < KILN_DTYPE_COUNT && (set & KILN_DTYPE_BIT(dtype));
}

/* Bytes per element; 0 for a value that is no dtype. */
int kiln_dtype_size(int dtype);

/* PyTorch's name, such as "bfloat16". */
KILN_PRIVATE const char *kiln_dtype_name(int dtype);

/* Takes that name or the short one, such as "bf16". Gives KILN_NO_DTYPE for any other. */
kiln_dtype kiln_dtype_parse(const char *name);

/* The largest finite value of a float8 dtype. */
static inline float kiln_fp8_largest(int dtype) { return dtype == KILN_FLOAT8_E4M3 ? 448 : 57344; }

/* Element `index` of an array. Storing a float rounds to nearest, ties to even; a float8 saturates, and an
 * int32 wraps. */
double kiln_load(const void *data, int dtype, int64_t index);
void kiln_store(void *data, int dtype, int64_t index, double value);

#endif
