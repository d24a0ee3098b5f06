#include "ops/embedding/embedding.h"

#include "ops/table.h"

enum { B = EMBEDDING_B, S, D, V, P, T };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 64, .run_time = true},
    [S] = {"S", .example = 1024, .run_time = true},
    [D] = {"D", .example = 768},
    [V] = {"V", .example = 50257},
    [P] = {"P", .example = 1024, .at_least = S},
    [T] = {"T", .example = 2},
};

#define ARGS kiln_embedding_args
static const kiln_field fields[] = {
    {INPUT(ids), .first = KILN_FIRST_MANY, .shape = {B, S}, .dtypes = KILN_INDICES, .any_layout = true,
     .fill = KILN_FILL_INDEX, .fill_by = V},
    {INPUT(weight), .shape = {V, D}, .dtypes = KILN_FLOATS},
    {INPUT(position_weight), .optional = true, .shape = {P, D}, .like = AT(weight)},
    {OUTPUT(out), .first = KILN_FIRST_MANY, .shape = {B, S, D}, .dtypes = KILN_FLOATS, .like = AT(weight)},
    {INPUT(type_weight), .optional = true, .shape = {T, D}, .like = AT(weight)},
    {INPUT(type_ids), .optional = true, .first = KILN_FIRST_MANY, .shape = {B, S}, .dtypes = KILN_INDICES,
     .any_layout = true, .fill = KILN_FILL_INDEX, .fill_by = T},
};

static kiln_status check(kiln_call *call) {
  const kiln_embedding_args *args = kiln_call_args(call);
  bool needs_rows = kiln_tensor_present(&args->type_ids) || kiln_tensor_present(&args->type_weight);
  if (needs_rows && call->size[T] == 0) return KILN_FAIL(KILN_INVALID, "token types need a type_weight with rows");
  return KILN_OK;
}

/* Only the rows that are looked up are read. */
static double bytes(const kiln_call *call) {
  const kiln_embedding_args *args = kiln_call_args(call);
  return (double)kiln_tensor_elements(&args->out) *
         (kiln_dtype_size(args->weight.dtype) + kiln_dtype_size(args->out.dtype));
}

const kiln_operation kiln_embedding_operation = {
    .id = KILN_OP_EMBEDDING,
    .name = "embedding",
    .summary = "weight[ids] + position_weight + type_weight[type_ids]",
    TABLES(kiln_embedding_args, dimensions, fields),
    .check = check,
    .bytes = bytes,
};
