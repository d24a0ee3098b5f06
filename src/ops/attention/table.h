/* What the field tables of attention and its backward pass share. */
#ifndef KILN_OPS_ATTENTION_TABLE_H
#define KILN_OPS_ATTENTION_TABLE_H

#include "ops/attention/attention.h"
#include "ops/table.h"

#include <math.h>

enum { B = ATTENTION_B, S, T, H, G, D, N };

#define BATCHED(...) .first = KILN_FIRST_OPTIONAL, .shape = {B, __VA_ARGS__}
#define OFFSETS .shape = {N}, .optional = true, ONLY(KILN_INT32), .any_layout = true

/* clang-format off */
#define ATTENTION_INPUTS                                                                                 \
  {INPUT(q), BATCHED(S, H, D), .dtypes = KILN_FLOATS},                                                   \
  {INPUT(k), BATCHED(T, G, D), .like = AT(q)},                                                           \
  {INPUT(v), BATCHED(T, G, D), .like = AT(q)},                                                           \
  {INPUT(mask), BATCHED(T), .optional = true, ONLY(KILN_BOOL), .any_layout = true,                       \
   .fill = KILN_FILL_MASK},                                                                              \
  {INPUT(score_mask), .shape = {B, H, S, T}, .optional = true, .broadcasts = true,                       \
   .dtypes = KILN_FLOATS | KILN_DTYPE_BIT(KILN_BOOL), .any_layout = true, .fill = KILN_FILL_MASK},       \
  {INPUT(cu_seqlens_q), OFFSETS, .make = kiln_attention_make_query_offset},                              \
  {INPUT(cu_seqlens_k), OFFSETS, .make = kiln_attention_make_key_offset}

#define ATTENTION_OPTIONS                                                                                \
  {SCALAR(scale, REAL), .initial = NAN},                                                                 \
  {SCALAR(softcap, REAL)},                                                                               \
  {SCALAR(window_left, INTEGER), .initial = -1},                                                         \
  {SCALAR(window_right, INTEGER), .initial = -1},                                                        \
  {SCALAR(causal, FLAG)}
/* clang-format on */

#endif
