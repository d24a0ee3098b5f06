/* The operations, and the argument structs of the simplest. KILN_OP_X takes a kiln_x_args, but both ragged products
 * take a kiln_gemm_args. Set one up with kiln_args_init() and pass it to kiln_run().
 *
 * Tensors may have any strides. "Float" is float32, float16 or bfloat16, "..." is any number of dimensions, and a
 * dimension in parentheses may be left out. An output must not overlap another tensor, unless its comment allows it. */
#ifndef KILN_OPERATIONS_H
#define KILN_OPERATIONS_H

#include "kiln/core.h"

typedef enum kiln_op {
  KILN_OP_ADD = 1,
  KILN_OP_CONVERT = 2,
  KILN_OP_EMBEDDING = 3,
  KILN_OP_LAYERNORM = 4,
  KILN_OP_GEMM = 5,
  KILN_OP_ATTENTION = 6,
  KILN_OP_TRANSFORMER = 7,
  KILN_OP_RMSNORM = 10,
  KILN_OP_LAYERNORM_BACKWARD = 11,
  KILN_OP_RMSNORM_BACKWARD = 12,
  KILN_OP_SOFTMAX = 13,
  KILN_OP_SOFTMAX_BACKWARD = 14,
  KILN_OP_CROSS_ENTROPY = 15,
  KILN_OP_CROSS_ENTROPY_BACKWARD = 16,
  KILN_OP_ROTARY = 17,
  KILN_OP_ROTARY_BACKWARD = 18,
  KILN_OP_ACTIVATION = 19,
  KILN_OP_ACTIVATION_BACKWARD = 20,
  KILN_OP_ATTENTION_BACKWARD = 30,
  KILN_OP_ATTENTION_DECODE = 31,
  KILN_OP_QUANTIZE = 40,
  KILN_OP_LINEAR = 42,
  KILN_OP_LINEAR_BACKWARD = 43,
  KILN_OP_MLP = 44,
  KILN_OP_MLP_BACKWARD = 45,
  KILN_OP_GEMM_RAGGED_M = 46,
  KILN_OP_GEMM_RAGGED_K = 47,
  KILN_OP_MOE = 50,
  KILN_OP_MOE_BACKWARD = 51,
  KILN_OP_MOE_EXPERTS = 52,
  KILN_OP_MOE_EXPERTS_BACKWARD = 53,
  KILN_OP_GROUP_GEMM = 54,
  KILN_OP_GROUP_GEMM_BACKWARD = 55,
  KILN_OP_GROUP_MLP = 56,
  KILN_OP_GROUP_MLP_BACKWARD = 57,
  KILN_OP_MOE_UP_PROJ_ACT = 58,
  KILN_OP_MOE_DOWN_PROJ_DACT = 59,
  KILN_OP_LINEAR_CROSS_ENTROPY = 60,
  KILN_OP_LINEAR_CROSS_ENTROPY_BACKWARD = 61,
  KILN_OP_SCALE = 64,
  KILN_OP_MOE_ROUTE = 70,
  KILN_OP_MOE_ROUTE_BACKWARD = 71,
  KILN_OP_MOE_SORT = 72,
  KILN_OP_MOE_COMBINE = 74
} kiln_op;

typedef enum kiln_activation {
  KILN_NO_ACTIVATION = 0,
  KILN_RELU = 1,
  KILN_RELU_SQ = 2,
  KILN_SILU = 3,
  KILN_GELU = 4, /* the exact form, with erf */
  KILN_GELU_TANH = 5,

  /* Gated: SiLU, GELU or ReLU of one input, times another. */
  KILN_SWIGLU = 6,
  KILN_GEGLU = 7,
  KILN_REGLU = 8
} kiln_activation;

/* out = a + b. Integers wrap. */
typedef struct kiln_add_args {
  kiln_header header;
  kiln_tensor a;   /* [...], float or int32 */
  kiln_tensor b;   /* as a */
  kiln_tensor out; /* as a; may be a or b */
} kiln_add_args;

/* out = x, in another float dtype or layout, rounded to nearest. */
typedef struct kiln_convert_args {
  kiln_header header;
  kiln_tensor x;    /* [...], float or float8 */
  kiln_tensor out;  /* [...], float or float8; may be x */
  kiln_tensor mask; /* optional: [...], bool. Where it is false, out is 0 whatever x holds. */
} kiln_convert_args;

/* out[b, s] = weight[ids[b, s]] + position_weight[s] + type_weight[type_ids[b, s]].
 * An id outside the table is refused on the CPU. On a GPU, where refusing would stall the stream, its row is NaN. */
typedef struct kiln_embedding_args {
  kiln_header header;
  kiln_tensor ids;             /* [..., S], int32 or int64 */
  kiln_tensor weight;          /* [V, D], float */
  kiln_tensor position_weight; /* optional: [P, D] with P >= S, weight's dtype */
  kiln_tensor out;             /* [..., S, D], float */
  kiln_tensor type_weight;     /* optional: [T, D], weight's dtype */
  kiln_tensor type_ids;        /* optional: as ids. Without them every token has type 0. */
} kiln_embedding_args;

#endif
