/* Matrix products. The conventions are those of kiln/operations.h, and "fp8" is either 8-bit float. */
#ifndef KILN_GEMM_H
#define KILN_GEMM_H

#include "kiln/operations.h"

/* out = activation(alpha * a @ b + bias) + beta * c. With beta 0, c is not read.
 * A gated activation takes two products: out = gate(alpha * a @ b + bias) * (alpha * a @ b_up + bias_up) + beta * c.
 *
 * An epilogue takes the activation's place: out = D + beta * c, for a text such as
 *
 *     t = accum * s + r; D = gelu(t); pre = t
 *
 * `accum` is alpha * a @ b + bias, and `accum_up` the same for b_up. Each name is assigned once, and statements end at
 * a semicolon or a newline. There are numbers, + - * /, parentheses, maximum, minimum, exp, tanh, sigmoid, each
 * activation by its name in lower case (a gated one takes two arguments), and each ungated one's derivative, such as
 * gelu_slope. */
typedef struct kiln_gemm_args {
  kiln_header header;
  kiln_tensor a;      /* [(B), M, K], float or fp8 */
  kiln_tensor b;      /* [(B), K, N], a's dtype, or fp8 if a is */
  kiln_tensor bias;   /* optional: [N], float */
  kiln_tensor c;      /* optional: [(B), M, N], float */
  kiln_tensor out;    /* [(B), M, N], float; may be c. By default a's dtype, or bfloat16 for fp8. */
  double alpha;       /* 1 */
  double beta;        /* 1 */
  int32_t activation; /* kiln_activation */
  int32_t k_varies;   /* if not 0, K counts tokens, as for a weight's gradient: nearby sizes share one tuning */

  kiln_tensor b_up;    /* optional: as b */
  kiln_tensor bias_up; /* optional: [N], float */

  /* Optional float32 factors for the elements of a, and of b and b_up alike. One of size 1 is per-tensor. */
  kiln_tensor scale_a;       /* [(B), M]: for each row */
  kiln_tensor scale_b;       /* [(B), N]: for each column */
  kiln_tensor scale_b_up;    /* as scale_b, and in its place for b_up */
  kiln_tensor block_scale_a; /* [M, ceil(K / 128)]; for fp8 only */
  kiln_tensor block_scale_b; /* [ceil(K / 128), ceil(N / 128)]; for fp8 only */

  const char *epilogue; /* optional */

  /* The names of the leading entries of each array below, between commas, such as "r,s". */
  const char *operand_names, *stored_names, *scalar_names;
  kiln_tensor operands[4]; /* [(B), M, N], float, or what broadcasts to that; the epilogue reads them */
  kiln_tensor stored[3];   /* outputs: [(B), M, N], float; the epilogue assigns them */
  double scalars[4];       /* 1 */

  /* For the two ragged operations, in which B counts groups. Group g is from offsets[g] up to offsets[g + 1], along M
   * or K. They take all of the above but block scales, and a bias may be [B, N].
   *
   *   KILN_OP_GEMM_RAGGED_M: a is [M, K], b is [B, K, N], and results and operands are [M, N]. Each group of rows has
   *                          its own b. Rows outside every group are zeros in every result.
   *   KILN_OP_GEMM_RAGGED_K: a is [M, K], b is [K, N], and results are [B, M, N]: each group has its own sum.
   *
   * Only the device reads these two. Each offset counts as at least the one before it, and at most the total. With
   * indices, a has any size along the ragged dimension, and position i takes its row or column indices[i], or zeros if
   * it has no such. */
  kiln_tensor offsets; /* [B + 1], int32 or int64 */
  kiln_tensor indices; /* optional: [M] or [K], int32 or int64 */

  /* If not 0, out must be c, and beta 1. Knowing that, KILN_OP_GEMM can add to a float32 out without loading it. */
  int32_t accumulates;
  int32_t reserved;
} kiln_gemm_args;

#endif
