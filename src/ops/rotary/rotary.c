#include "ops/rotary/rotary.h"

#include "ops/table.h"

#include <inttypes.h>

enum { B = ROTARY_B, S, H, D, P, F };
enum { MOST_IN_TOKEN = 1 << 30 }; /* heads, and elements in one */

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 4, .run_time = true},
    [S] = {"S", .example = 8192, .run_time = true},
    [H] = {"H", .example = 32},
    [D] = {"D", .example = 128},
    [P] = {"P", .example = 16384, .run_time = true},
    [F] = {"F", .example = 64},
};

/* clang-format off */
#define HEADS .first = KILN_FIRST_MANY, .shape = {B, S, H, D}, .dtypes = KILN_FLOATS
#define FIELDS(from, to)                                                                              \
    {INPUT(from), HEADS},                                                                             \
    {INPUT(cos), .shape = {P, F}, .dtypes = KILN_FLOATS},                                             \
    {INPUT(sin), .shape = {P, F}, .like = AT(cos)},                                                   \
    {INPUT(positions), .optional = true, .first = KILN_FIRST_MANY, .shape = {B, S},                   \
     .dtypes = KILN_INDICES, .any_layout = true, .fill = KILN_FILL_INDEX, .fill_by = P},              \
    {OUTPUT(to), HEADS, .like = AT(from), .may_be = {AT(from)}},                                      \
    {SCALAR(interleaved, FLAG)}
/* clang-format on */

#define ARGS kiln_rotary_args
static const kiln_field fields[] = {FIELDS(x, out)};

#undef ARGS
#define ARGS kiln_rotary_backward_args
static const kiln_field backward_fields[] = {FIELDS(grad_out, grad_x)};

_Static_assert(sizeof(kiln_rotary_args) == sizeof(kiln_rotary_backward_args) &&
                   offsetof(kiln_rotary_args, out) == AT(grad_x),
               "the families read both structs as the forward one");

static kiln_status check(kiln_call *call) {
  const kiln_rotary_args *args = kiln_call_args(call);
  const int64_t *size = call->size;
  if (size[H] > MOST_IN_TOKEN || size[D] > MOST_IN_TOKEN)
    return KILN_FAIL(KILN_UNSUPPORTED, "H is %" PRId64 " and D is %" PRId64 "; the limit is 2^30", size[H], size[D]);
  if (2 * size[F] > size[D])
    return KILN_FAIL(KILN_INVALID, "cos's F is %" PRId64 "; it must be at most half of D, which is %" PRId64, size[F],
                     size[D]);
  if (!kiln_tensor_present(&args->positions) && size[P] < size[S])
    return KILN_FAIL(KILN_INVALID, "cos's P is %" PRId64 "; without positions it must be at least S, which is %" PRId64,
                     size[P], size[S]);
  return KILN_OK;
}

/* Only the rows of the tables that are looked up are read. */
static double bytes(const kiln_call *call) {
  const kiln_rotary_args *args = kiln_call_args(call);
  int64_t angles = kiln_min(call->size[S], call->size[P]) * call->size[F];
  return (double)(kiln_tensor_bytes(&args->x) + kiln_tensor_bytes(&args->out) + kiln_tensor_bytes(&args->positions)) +
         2.0 * (double)angles * kiln_dtype_size(args->cos.dtype);
}

const kiln_operation kiln_rotary_operation = {
    .id = KILN_OP_ROTARY,
    .name = "rotary",
    .summary = "rotary position embedding",
    TABLES(kiln_rotary_args, dimensions, fields),
    .check = check,
    .bytes = bytes,
};

const kiln_operation kiln_rotary_backward_operation = {
    .id = KILN_OP_ROTARY_BACKWARD,
    .name = "rotary_backward",
    .summary = "the gradient of rotary: the opposite turn",
    TABLES(kiln_rotary_backward_args, dimensions, backward_fields),
    .check = check,
    .bytes = bytes,
};
