/* What the tables of the dense and the ragged GEMMs share. They all describe kiln_gemm_args. */
#ifndef KILN_OPS_GEMM_TABLE_H
#define KILN_OPS_GEMM_TABLE_H

#include "ops/activation.h"
#include "ops/gemm/gemm.h"

enum { B = GEMM_B, M, N, K };

#define INPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_INPUT)
#define AT(member) offsetof(kiln_gemm_args, member)
#define BATCHED(...) .first = KILN_FIRST_OPTIONAL, .shape = {__VA_ARGS__}

#define OPERANDS (KILN_FLOATS | KILN_FP8S)
#define FLOATS .optional = true, .dtypes = KILN_FLOATS
#define SCALES .optional = true, .dtypes = KILN_DTYPE_BIT(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE
#define WEIGHTS .fill = KILN_FILL_WEIGHT, .fill_by = K
#define ENTRY(label, array, i, field_type) .name = label #i, .offset = AT(array[i]), .type = (field_type)

/* clang-format off */
#define OPERAND(i, batch) {ENTRY("operand", operands, i, KILN_FIELD_INPUT), BATCHED(batch, M, N), FLOATS, .broadcasts = true}
#define STORED(i, batch) {ENTRY("stored", stored, i, KILN_FIELD_OUTPUT), BATCHED(batch, M, N), FLOATS, .like = AT(out)}
#define SCALAR(i) {ENTRY("scalar", scalars, i, KILN_FIELD_REAL), .initial = 1}
#define TEXT(member) {KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_TEXT)}

/* The end of each table, for results whose first dimension is `batch`. */
#define EPILOGUE_FIELDS(batch)                                                                                   \
  OPERAND(0, batch), OPERAND(1, batch), OPERAND(2, batch), OPERAND(3, batch),                                    \
  {KILN_FIELD(kiln_gemm_args, out, KILN_FIELD_OUTPUT), BATCHED(batch, M, N), .dtypes = KILN_FLOATS,              \
   .like = AT(a), .may_be = {AT(c)}},                                                                            \
  STORED(0, batch), STORED(1, batch), STORED(2, batch),                                                          \
  {KILN_FIELD(kiln_gemm_args, alpha, KILN_FIELD_REAL), .initial = 1},                                            \
  {KILN_FIELD(kiln_gemm_args, beta, KILN_FIELD_REAL), .initial = 1},                                             \
  {KILN_FIELD(kiln_gemm_args, activation, KILN_FIELD_CHOICE), .choices = kiln_activation_and_gate_names},        \
  TEXT(epilogue), TEXT(operand_names), TEXT(stored_names), TEXT(scalar_names),                                   \
  SCALAR(0), SCALAR(1), SCALAR(2), SCALAR(3)
/* clang-format on */

kiln_status kiln_gemm_check(kiln_call *call);
double kiln_gemm_flops(const kiln_call *call);

#endif
