/* The parameters that every kernel along rows has. */
#ifndef KILN_OPS_ROWS_PARAMS_CUH
#define KILN_OPS_ROWS_PARAMS_CUH

#include "ptx/types.cuh"

/* An operand is a tensor of the call, and is numbered by its place in the operation's field table. */
enum { MAX_OPERANDS = 10, DTYPE_BITS = 3 };

/* Shared memory starts with this much for reductions. */
enum { EXCHANGE_BYTES = 1664 };

/* Rows of partial sums are added this many columns at a time, and are padded to suit. */
enum { FOLD_VECTOR = 4 };

/* Element `column` of row `row` is at row * pitch + column * step. */
typedef struct {
  void *data;
  i64 pitch, step;
} row_operand;

/* It ends a kernel's parameters, so that a kernel with no use for `starts` is not sent them. */
typedef struct {
  i64 rows, width;
  int rounds;
  float inverse_width;
  row_operand operands[MAX_OPERANDS];
  row_operand sums[2]; /* the outputs with the shape [N], whose operands are partial sums */
  const int *count;    /* of the rows that are wanted, if they are COUNTED */
#if !defined(UNEVEN) || UNEVEN
  strided starts[MAX_OPERANDS]; /* in place of the pitch, for an operand whose rows are unevenly spaced */
#endif
} row_params;

/* For column_sums.cu: the rows that a thread loads together, and the most groups of threads in a block. */
enum { SUM_BATCH = 9, MOST_GROUPS = 32 };

/* Each of two outputs, where it has data, is the sum of `count` rows of partial sums. */
typedef struct {
  row_operand partials[2], outputs[2];
  i64 width;
  int count, strips;
  int lane_bits; /* 2 to this power threads span a strip of columns */
} column_sums_params;

#endif
