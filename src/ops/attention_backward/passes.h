/* The launches of a family on tensor cores: its own kernel, between the two of ends.cu. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_PASSES_H
#define KILN_OPS_ATTENTION_BACKWARD_PASSES_H

#include "ops/attention/tiled.h"
#include "ops/attention_backward/backward.h"

typedef struct {
  int head, held; /* channels in all, and of a warp's sums */
  int tile_queries, tile_keys;
  int piece, column_pieces; /* a row of the sums of grad_q is so many pieces of so many channels */
  bool interleaved;
} backward_tiles;

/* The defines that tasks.cuh and weights.cuh read. */
#define BACKWARD_DEFINES(call, params, tiles)                                                                         \
  MASK_DEFINES(&(params)->problem), DEFINE(TILE_QUERIES, (tiles).tile_queries), DEFINE(TILE_KEYS, (tiles).tile_keys), \
      DEFINE(HELD, (tiles).held), DEFINE(GROUP, (params)->problem.group), DEFINE(K_DTYPE, (params)->grad.k.dtype),    \
      DEFINE(V_DTYPE, (params)->grad.v.dtype), DEFINE(ORDERED, kiln_backward_ordered(call)),                          \
      DEFINE(CLEARS, kiln_backward_clears(call))

/* The head size and what follows from it. */
backward_tiles kiln_backward_tiles(const attention_problem *problem);

static inline int kiln_backward_tile_floats(backward_tiles tiles) {
  return tiles.tile_queries * tiles.column_pieces * tiles.piece;
}

static inline bool kiln_backward_ordered(const kiln_call *call) { return call->options.determinism != KILN_FREE; }

/* Otherwise the first tile of keys to reach a tile of queries is known beforehand, and stores its sums. */
bool kiln_backward_clears(const kiln_call *call);

const char *kiln_backward_declines(const kiln_call *call, backward_tiles tiles, int shared_bytes);

/* `params` has its problem, its gradients and any tensor maps. */
kiln_status kiln_backward_launch(kiln_job *job, const kiln_call *call, backward_tiles tiles,
                                 const kiln_kernel_spec *kernel, backward_params *params);

#endif
