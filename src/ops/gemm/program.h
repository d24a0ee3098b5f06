/* Building a GEMM's epilogue as a program, running it on the CPU, and handing it to a kernel. */
#ifndef KILN_OPS_GEMM_PROGRAM_H
#define KILN_OPS_GEMM_PROGRAM_H

#include "ops/gemm/gemm.h"
#include "ops/gemm/program.cuh"

typedef struct {
  int step_count, load_count, store_count, scalar_count;
  bool full; /* something did not fit, so the program is useless */
  uint32_t steps[KILN_MAX_STEPS];
  gemm_matrix loads[GEMM_MAX_LOADS];
  const kiln_tensor *stores[GEMM_MAX_STORES];
  double scalars[GEMM_MAX_SCALARS];
} kiln_program;

/* The strides of a [B, M, N] tensor. A single matrix serves every batch or group. */
static inline gemm_matrix kiln_gemm_matrix(const kiln_tensor *tensor) {
  return (gemm_matrix){tensor->data, tensor->shape[0] > 1 ? tensor->strides[0] : 0, tensor->strides[1],
                       tensor->strides[2]};
}

/* Block scales as a matrix whose columns go along K. `own_axis` is the tensor's other one. */
static inline gemm_matrix kiln_gemm_block_scales(const kiln_tensor *scales, int own_axis) {
  return (gemm_matrix){scales->data, 0, scales->strides[own_axis], scales->strides[1 - own_axis]};
}

/* Each adds a step, and gives the number of its value. The program borrows a stored tensor, which is [B, M, N]. */
int kiln_program_step(kiln_program *program, int operation, int a, int b);
int kiln_program_scalar(kiln_program *program, double value);
int kiln_program_load(kiln_program *program, gemm_matrix matrix, int dtype);
void kiln_program_store(kiln_program *program, int value, const kiln_tensor *tensor);

/* All that follows the products in a checked call. */
kiln_status kiln_program_build(kiln_program *program, const kiln_gemm_args *args);

/* The same, but with `store_adds` it leaves c to the store of out. */
kiln_status kiln_program_build_for(kiln_program *program, const kiln_gemm_args *args, bool store_adds);

/* Computes and stores one element's results. */
void kiln_program_run(const kiln_program *program, int64_t batch, int64_t row, int64_t column,
                      const double products[2]);

/* Specialises a kernel that includes epilogue.cuh on the program, and fills in its parameters. A kernel that is
 * `swapped` computes the transpose of the result. */
void kiln_program_bind(const kiln_program *program, bool swapped, kiln_kernel_spec *kernel, gemm_epilogue *epilogue);

#endif
