/* An epilogue is a short program. Each step is one word, and gives one value, which later steps name by its number.
 * The CPU tier interprets the words and kernels are specialised on them, so no user's text reaches a compiler. */
#ifndef KILN_OPS_GEMM_PROGRAM_CUH
#define KILN_OPS_GEMM_PROGRAM_CUH

#include "ptx/types.cuh"

/* clang-format off */
enum {
  /* operation       a          b             detail */
  STEP_PRODUCT,   /* 0, or 1 for b_up's */
  STEP_SCALAR,    /* slot */
  STEP_LOAD,      /* slot       dtype         LOAD_ flags */
  STEP_STORE,     /* value      slot          dtype, and from bit 4 a STORE_ mode */
  STEP_ACTIVATE,  /* value      activation */
  STEP_SLOPE,     /* value      activation */
  STEP_NEGATE, STEP_EXP, STEP_TANH, STEP_SIGMOID,                                /* value */
  STEP_ADD, STEP_SUBTRACT, STEP_MULTIPLY, STEP_DIVIDE, STEP_MAXIMUM, STEP_MINIMUM /* value, value */
};
/* clang-format on */

#define STEP_WORD(operation, a, b, detail) ((u32)(operation) | (u32)(a) << 8 | (u32)(b) << 16 | (u32)(detail) << 24)
#define STEP_OPERATION(word) ((int)((word)&255))
#define STEP_A(word) ((int)((word) >> 8 & 255))
#define STEP_B(word) ((int)((word) >> 16 & 255))
#define STEP_DETAIL(word) ((int)((word) >> 24))
#define STEP_STORE_DTYPE(word) (STEP_DETAIL(word) & 15)
#define STEP_STORE_MODE(word) (STEP_DETAIL(word) >> 4)

/* What a kernel may assume of a matrix that it loads. */
enum {
  LOAD_SAME_ROWS = 1,    /* a row vector, such as a bias */
  LOAD_SAME_COLUMNS = 2, /* a column vector */
  LOAD_PAIRS = 4         /* each even column and the next are one aligned vector */
};

enum {
  STORE_ELEMENTS, /* each thread stores its own */
  STORE_ROWS,     /* rows are dense, so a warp stores along them */
  STORE_BOXES     /* TMA can store it */
};

enum { GEMM_MAX_LOADS = 10, GEMM_MAX_STORES = 4, GEMM_MAX_SCALARS = 24 };

typedef struct {
  void *data;
  i64 batch, row, column; /* strides */
} gemm_matrix;

/* What the slots hold in one call. */
typedef struct {
  gemm_matrix loads[GEMM_MAX_LOADS], stores[GEMM_MAX_STORES];
  float scalars[GEMM_MAX_SCALARS];
} gemm_epilogue;

#endif
