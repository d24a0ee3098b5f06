/* What the fused kernels and their launchers share: the layout of a model's tape, and the parameters. */
#ifndef KILN_LAYERS_FUSED_PARAMS_CUH
#define KILN_LAYERS_FUSED_PARAMS_CUH

#include "ptx/types.cuh"

enum { TILE_ROWS = 64 }; /* the tokens that one warpgroup takes */

/* A layer's vectors, in multiples of the width. Its opening is what comes before its attention, and its closing is the
 * rest. The stack's final norms are where one more layer's opening would be. */
enum {
  OPENING_NORM = 0, /* a weight and then a bias */
  KEY_BIAS = 2,
  VALUE_BIAS,
  QUERY_BIAS,
  OPENING_VECTORS,

  OUT_BIAS = 0,
  CLOSING_NORM,
  FFN_OUT_BIAS = 3,
  FFN_IN_BIAS /* as long as the feed-forward width */
};

/* The stack's dense input and output, and its mask. */
typedef struct {
  const void *x;
  void *out;
  const u8 *mask; /* may be null */
  i64 mask_batch, mask_token;
  int count, length;              /* all the tokens, and those in one sequence */
  const int *order, *valid_count; /* what pack.cu made of the mask, if it ran */
} token_rows;

typedef struct {
  token_rows tokens;
  int *order, *offsets;
  int *counts; /* for each run */
  int run;     /* tokens, a multiple of 32 */
} pack_params;

typedef struct {
  token_rows tokens;
  const u8 *tiles;
  const float *vectors;
  int layers;
  int groups, group_tokens; /* a group is the whole sequences that share a span */
  float eps, gain;          /* the gain turns a score into a power of 2 */
} whole_params;

typedef struct {
  tensor_map context, qkv;
  token_rows tokens;
  const u8 *tiles;      /* the first that this launch needs */
  const float *vectors; /* likewise */
  const u8 *context_data;
  u8 *qkv_data;
  float *residual; /* whole tiles, in the order in which threads hold them */
  int rounds;      /* in each, a block takes one tile for each of its warpgroups */
  float eps;
} layer_params;

#endif
