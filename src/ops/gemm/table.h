/* What the tables of the dense and the ragged GEMMs share. They all describe kiln_gemm_args. */
#ifndef KILN_OPS_GEMM_TABLE_H
#define KILN_OPS_GEMM_TABLE_H

#include "ops/activation.h"
#include "ops/gemm/gemm.h"
#include "ops/table.h"

enum { B = GEMM_B, M, N, K };

#define ARGS kiln_gemm_args
#define BATCHED(...) .first = KILN_FIRST_OPTIONAL, .shape = {__VA_ARGS__}

#define OPERANDS (KILN_FLOATS | KILN_FP8S)
#define FLOATS .optional = true, .dtypes = KILN_FLOATS
#define SCALES .optional = true, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE
#define WEIGHTS .fill = KILN_FILL_WEIGHT, .fill_by = K
#define ENTRY(label, array, i, field_type) .name = label #i, .offset = AT(array[i]), .type = (field_type)

/* clang-format off */
#define OPERAND(i, batch) {ENTRY("operand", operands, i, KILN_FIELD_INPUT), BATCHED(batch, M, N), FLOATS, .broadcasts = true}
#define STORED(i, batch) {ENTRY("stored", stored, i, KILN_FIELD_OUTPUT), BATCHED(batch, M, N), FLOATS, .like = AT(out)}
#define NUMBER(i) {ENTRY("scalar", scalars, i, KILN_FIELD_REAL), .initial = 1}
#define TEXT(member) {SCALAR(member, TEXT)}

/* The end of each table, for results whose first dimension is `batch`, and an out that is c under `flag`. */
#define EPILOGUE_FIELDS(batch, flag)                                                                     \
  OPERAND(0, batch), OPERAND(1, batch), OPERAND(2, batch), OPERAND(3, batch),                            \
  {OUTPUT(out), BATCHED(batch, M, N), .dtypes = KILN_FLOATS,                                             \
   .like = AT(a), .may_be = {AT(c)}, .is_if = (flag)},                                                   \
  STORED(0, batch), STORED(1, batch), STORED(2, batch),                                                  \
  {SCALAR(alpha, REAL), .initial = 1},                                                                   \
  {SCALAR(beta, REAL), .initial = 1},                                                                    \
  {SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names},                               \
  TEXT(epilogue), TEXT(operand_names), TEXT(stored_names), TEXT(scalar_names),                           \
  NUMBER(0), NUMBER(1), NUMBER(2), NUMBER(3)
/* clang-format on */

kiln_status kiln_gemm_check(kiln_call *call);
double kiln_gemm_flops(const kiln_call *call);

#endif
