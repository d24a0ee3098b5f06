/* Small integer arithmetic. */
#ifndef KILN_BASE_INTEGER_H
#define KILN_BASE_INTEGER_H

#include <stdint.h>

#define KILN_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t kiln_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kiln_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t kiln_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t kiln_round_up(int64_t a, int64_t b) { return kiln_ceil_div(a, b) * b; }

/* The smallest power of two that is at least `a`. */
static inline int64_t kiln_round_up_power(int64_t a) {
  return a <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll((uint64_t)a - 1));
}

#endif
