/* What the field tables of the mixture-of-experts layers share. */
#ifndef KILN_LAYERS_MOE_TABLE_H
#define KILN_LAYERS_MOE_TABLE_H

#include "layers/moe/moe.h"
#include "ops/activation.h"
#include "ops/table.h"

/* An operation has the first few of these. */
enum { R = 1, D, E, H, I, T, BOUNDS, K };

#define SIZES [D] = {"D", .example = 2048}, [E] = {"E", .example = 64}, [H] = {"H", .example = 1536}
#define OFFSET_COUNT [BOUNDS] = {"E + 1", .derive = kiln_offset_count}
#define ROUTED_SIZES(rows, width)                                                                       \
  SIZES, OFFSET_COUNT, [R] = {"R", .run_time = true, .derive = (rows)}, [I] = {"I", .derive = (width)}, \
                       [T] = {"T", .example = 8192, .run_time = true}
#define GIVEN_TOP_K [K] = {"K", .example = 8}
#define GIVEN_ROWS [R] = {"R", .example = 65536, .run_time = true}

#define ANY_FLOAT .dtypes = KILN_FLOATS
#define TOKENS(width) .first = KILN_FIRST_MANY, .shape = {T, width}
#define WEIGHTS(rows, columns) .shape = {E, rows, columns}, .fill = KILN_FILL_WEIGHT, .fill_by = (columns)
#define INTEGERS .dtypes = KILN_INDICES, .any_layout = true
#define ACTIVATION SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names, .initial = KILN_SWIGLU
#define GRADIENT(name) OUTPUT(grad_##name), .optional = true, ANY_FLOAT, .like = AT(name)
#define GATE_UP_WEIGHT INPUT(gate_up_weight), WEIGHTS(H, D), .like = AT(x)
#define DOWN_WEIGHT INPUT(down_weight), WEIGHTS(D, I), .like = AT(x)
#define PRE .shape = {R, H}, .like = AT(x)

/* For moe_sort's results, as a layer's outputs or its gradient's inputs. */
#define KEPT(member) OUTPUT(member), .optional = true
#define PAIR_ROWS TOKENS(K), ONLY(KILN_INT32), .any_layout = true
#define SORTED(length, dtype) .shape = {length}, ONLY(dtype), .any_layout = true
#define BELOW(size) .fill = KILN_FILL_INDEX, .fill_by = (size)

/* All that a routed layer keeps for its backward pass. */
/* clang-format off */
#define KEPT_OUTPUTS                                                                                     \
  {KEPT(pre), PRE},                                                                                      \
  {KEPT(rows), PAIR_ROWS},                                                                               \
  {KEPT(expert_offsets), SORTED(BOUNDS, KILN_INT32)},                                                    \
  {KEPT(token_indices), SORTED(R, KILN_INT32)},                                                          \
  {KEPT(router_weights), SORTED(R, KILN_FLOAT32)}
#define KEPT_INPUTS                                                                                      \
  {INPUT(pre), PRE},                                                                                     \
  {INPUT(rows), PAIR_ROWS, BELOW(R)},                                                                    \
  {INPUT(expert_offsets), SORTED(BOUNDS, KILN_INT32), .make = kiln_make_offset},                         \
  {INPUT(token_indices), SORTED(R, KILN_INT32), BELOW(T)},                                               \
  {INPUT(router_weights), SORTED(R, KILN_FLOAT32), .fill = KILN_FILL_WEIGHT, .fill_by = K}
/* clang-format on */

/* Defines `name` as the `derive` of I, for the struct ARGS. */
#define ACTIVATED_WIDTH(name)                                               \
  static int64_t name(const kiln_header *args, const int64_t *size) {       \
    return kiln_activated_width(((const ARGS *)args)->activation, size[H]); \
  }

/* The `derive` of E + 1; and of R, where K is given. */
int64_t kiln_offset_count(const kiln_header *args, const int64_t *size);
int64_t kiln_pair_count(const kiln_header *args, const int64_t *size);

/* The limits, and that a gated H is even. */
kiln_status kiln_check_experts(const kiln_call *call, int32_t activation);

/* Of the given numbers of products by the first weights, which are H by D, and by the second. */
double kiln_expert_flops(const kiln_call *call, int first, int second);

/* Of both projections; and of the products that give their gradients, of which these three may be absent. */
double kiln_forward_flops(const kiln_call *call);
double kiln_backward_flops(const kiln_call *call, const kiln_tensor *x, const kiln_tensor *gate_up,
                           const kiln_tensor *down);

/* Made-up sorted rows: where an expert's start. A few at the end are nobody's. */
double kiln_make_offset(const int64_t *size, int64_t expert, kiln_random *random);

#endif
