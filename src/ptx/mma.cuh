/* The matrix instruction of one warp (mma.sync, from sm_80 on), whose operands and fp32 sums are all in registers.
 *
 * One instruction multiplies 16 rows by 8 columns over 32 bytes of K: 16 values of F16 or BF16, 8 of F32 or, from sm_89
 * on, 32 of E4M3 or E5M2 in any mix. Of an F32 it reads only the upper 19 bits, which are TF32. The sums are laid out
 * as in tile.cuh. A lane's word of an operand is the 4 bytes at 4 * (lane % 4) in one half of those 32 bytes, in row or
 * column lane / 4 of eight, which is what load_matrices() gives:
 *
 *   a, four words for 16 rows:  first half of rows 0-7, of rows 8-15, second half of rows 0-7, of rows 8-15
 *   b, two words for 8 columns: first half, second half */
#ifndef KILN_PTX_MMA_CUH
#define KILN_PTX_MMA_CUH

#include "ptx/thread.cuh"

#define MMA_ASM(types)                                                                                               \
  asm volatile("mma.sync.aligned.m16n8" types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

DEVICE void mma_instruction(int a_dtype, int b_dtype, float *sums, const u32 *a, const u32 *b) {
  if (a_dtype == F16) MMA_ASM("k16.row.col.f32.f16.f16");
  if (a_dtype == BF16) MMA_ASM("k16.row.col.f32.bf16.bf16");
  if (a_dtype == F32) MMA_ASM("k8.row.col.f32.tf32.tf32");
  if (a_dtype == E4M3 && b_dtype == E4M3) MMA_ASM("k32.row.col.f32.e4m3.e4m3");
  if (a_dtype == E4M3 && b_dtype == E5M2) MMA_ASM("k32.row.col.f32.e4m3.e5m2");
  if (a_dtype == E5M2 && b_dtype == E4M3) MMA_ASM("k32.row.col.f32.e5m2.e4m3");
  if (a_dtype == E5M2 && b_dtype == E5M2) MMA_ASM("k32.row.col.f32.e5m2.e5m2");
}

/* sums += a @ b, over 32 bytes of K. The sizes and dtypes are constants. Each 16 of the `m` rows have 4 words of `a`
 * and n / 2 sums, and each 8 of the `n` columns have 2 words of `b`. One large call is simulated faster than many
 * small. */
DEVICE void mma(int m, int n, int a_dtype, int b_dtype, float *sums, const u32 *a, const u32 *b) {
  UNROLL for (int i = 0; i < m / 16; i++) {
    UNROLL for (int turn = 0; turn < n / 8; turn++) {
      int j = i % 2 ? n / 8 - 1 - turn : turn; /* to and fro, so that each instruction reuses an operand of the last */
      mma_instruction(a_dtype, b_dtype, sums + i * (n / 2) + 4 * j, a + 4 * i, b + 2 * j);
    }
  }
}

/* Rounds the bits of a float to the nearest TF32, which the instruction would truncate them to. Ties go away from 0. */
DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#endif
