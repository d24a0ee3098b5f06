/* ptx/mma.cuh. */
#include "ptx/mma.cuh"
#include "machine/product.h"

#include <string.h>

/* One lane's arguments. */
typedef struct {
  struct {
    int m, n, a_dtype, b_dtype;
  } form;
  float *sums;
  const u32 *a, *b;
} request;

static void check_form(const request *mine) {
  int m = mine->form.m, n = mine->form.n, a = mine->form.a_dtype, b = mine->form.b_dtype;
  bool fp8 = per_chunk(a) == CHUNK && per_chunk(b) == CHUNK;
  if (m < SLAB_ROWS || m % SLAB_ROWS || n < 8 || n > MAX_N || n % 8) fault("mma() cannot make %d x %d sums", m, n);
  if (!fp8 && (a != b || (a != F16 && a != BF16 && a != F32))) fault("mma() cannot multiply dtypes %d and %d", a, b);
  int oldest = fp8 ? 89 : 80;
  if (gpu.launch->kernel->entry->arch < oldest) fault("mma() of these dtypes needs sm_%d", oldest);
}

static void issue(void *const *brought) {
  static operand_line a[SLAB_ROWS], b[MAX_N];
  const request *first = brought[0];
  int n = first->form.n;
  check_form(first);
  for (int lane = 0; lane < WARP; lane++) {
    const request *mine = brought[lane];
    if (memcmp(&mine->form, &first->form, sizeof mine->form) != 0)
      fault("the lanes of a warp give mma() different arguments");
    for (int j = 0; j < n; j += 16) {
      const u32 *words = mine->b + j / 4;
      decode_registers(first->form.b_dtype, n - j > 8 ? words : (u32[4]){words[0], words[1]}, lane, false, b + j);
    }
  }
  for (ptrdiff_t slab = 0; slab < first->form.m / SLAB_ROWS; slab++) {
    float *sums[WARP];
    for (int lane = 0; lane < WARP; lane++) {
      const request *mine = brought[lane];
      decode_registers(first->form.a_dtype, mine->a + 4 * slab, lane, true, a);
      sums[lane] = mine->sums + slab * n / 2;
    }
    multiply_slab(sums, n, 2 * per_chunk(first->form.a_dtype), a, b);
  }
}

void mma(int m, int n, int a_dtype, int b_dtype, float *sums, const u32 *a, const u32 *b) {
  warp_meet("the whole warp at mma()", &(request){{m, n, a_dtype, b_dtype}, sums, a, b}, issue);
}

u32 round_to_tf32(u32 bits) {
  enum { EXPONENT = 0x7F800000, DROPPED = 0x1FFF };
  return ((bits & EXPONENT) == EXPONENT ? bits : bits + DROPPED / 2 + 1) & ~(u32)DROPPED;
}
