/* Moving four 8 x 8 matrices of 16-bit values between a warp's registers and shared memory.
 * Lanes 8m to 8m + 7 give the addresses of matrix m's rows, and words[m] holds a lane's two values of it: those in row
 * lane / 4, from column 2 * (lane % 4). */
#ifndef KILN_PTX_MATRIX_CUH
#define KILN_PTX_MATRIX_CUH

#include "ptx/thread.cuh"

/* From sm_90 on. */
DEVICE void store_matrices(void *row, const u32 *words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

DEVICE void load_matrices(u32 *words, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

/* The same, but a lane's two values are those in column lane / 4, from row 2 * (lane % 4). */
DEVICE void load_matrices_transposed(u32 *words, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

#endif
