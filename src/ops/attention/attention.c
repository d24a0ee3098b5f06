#include "ops/attention/attention.h"

#include "base/integer.h"

#include <math.h>

#define INPUT(member) KILN_FIELD(kiln_attention_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_attention_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_attention_args, member)

enum { B = ATTENTION_B, S, T, H, G, D };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 4, .run_time = true},    [S] = {"S", .example = 4096, .run_time = true},
    [T] = {"T", .example = 4096, .run_time = true}, [H] = {"H", .example = 16},
    [G] = {"G", .example = 16, .divides = H},       [D] = {"D", .example = 128, .max = ATTENTION_MAX_HEAD_SIZE},
};

static const kiln_field fields[] = {
    {INPUT(q), .shape = {B, S, H, D}, .dtypes = KILN_FLOATS},
    {INPUT(k), .shape = {B, T, G, D}, .like = AT(q)},
    {INPUT(v), .shape = {B, T, G, D}, .like = AT(q)},
    {INPUT(mask), .optional = true, .shape = {B, T}, .dtypes = KILN_DTYPE_BIT(KILN_BOOL), .any_layout = true,
     .fill = KILN_FILL_MASK},
    {OUTPUT(out), .shape = {B, S, H, D}, .dtypes = KILN_FLOATS, .like = AT(q)},
    {OUTPUT(lse), .optional = true, .shape = {B, H, S}, .dtypes = KILN_DTYPE_BIT(KILN_FLOAT32), .any_layout = true},
    {KILN_FIELD(kiln_attention_args, scale, KILN_FIELD_REAL), .initial = NAN},
    {KILN_FIELD(kiln_attention_args, causal, KILN_FIELD_FLAG)},
};

static kiln_status check(kiln_call *call) {
  kiln_attention_args *args = (kiln_attention_args *)&call->args;
  if (call->size[D] == 0) return KILN_FAIL(KILN_INVALID, "q's D is 0; a head needs at least one channel");
  if (isnan(args->scale)) args->scale = 1 / sqrt((double)call->size[D]);
  return KILN_OK;
}

/* A causal call is charged for the area under the diagonal. */
static double flops(const kiln_call *call) {
  const kiln_attention_args *args = kiln_call_args(call);
  double queries = (double)call->size[S], keys = (double)call->size[T], side = fmin(queries, keys);
  double pairs = args->causal ? side * (keys - side / 2) : queries * keys;
  return 4 * pairs * (double)call->size[B] * (double)call->size[H] * (double)call->size[D];
}

const kiln_operation kiln_attention_operation = {
    .id = KILN_OP_ATTENTION,
    .name = "attention",
    .summary = "softmax(scale * q @ k') @ v for each head",
    .args_size = sizeof(kiln_attention_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .check = check,
    .products = 2,
    .flops = flops,
};
