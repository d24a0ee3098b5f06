/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_ROTARY_PARAMS_CUH
#define KILN_OPS_ROTARY_PARAMS_CUH

#include "ptx/types.cuh"

/* Element d of head h of a token is at strided_offset(&tokens, token) + h * head_pitch + d * step. */
typedef struct {
  void *data;
  i64 head_pitch, step;
  strided tokens;
} rotary_heads;

typedef struct {
  const void *data;
  i64 pitch, step;
} rotary_table;

typedef struct {
  i64 tokens, length, table_rows;
  float direction; /* 1, or -1 to turn back */
  rotary_table cos, sin;
  const void *positions;
  rotary_heads x, out;
  strided positions_layout;
} rotary_params;

#endif
