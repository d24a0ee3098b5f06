/* What the launchers of the three mma.sync families share. */
#ifndef KILN_OPS_ATTENTION_AMPERE_H
#define KILN_OPS_ATTENTION_AMPERE_H

#include "base/integer.h"
#include "ops/attention/tiled.h"

enum { AMPERE_MOST_REGISTERS = 255, AMPERE_TASK_BYTES = 128 };

#define AMPERE_DEFINES(p, head, width) \
  TILE_DEFINES(p, head, width), DEFINE(BOXES, 2 * (head) / (width)), DEFINE(HEAD_SIZE, (p)->head_size)

/* The blocks that fit in an SM, with `registers` for each thread. */
static inline int kiln_ampere_blocks_per_sm(const kiln_call *call, int warps, int registers, int shared_bytes) {
  enum { QUARTERS = 4, MOST_BLOCKS = 8 };
  int64_t resident_warps = QUARTERS * (SM_REGISTERS / QUARTERS / WARP / kiln_round_up(registers, 8));
  int64_t blocks = kiln_min(resident_warps / warps, kiln_tiled_blocks_fitting(call, shared_bytes));
  return (int)kiln_max(kiln_min(blocks, MOST_BLOCKS), 1);
}

/* The models rank these families' own configurations. Where there is wgmma, only a measurement prefers them to it. */
static inline double kiln_ampere_estimate(const kiln_call *call, double microseconds) {
  return call->target->arch == 90 ? 3 * microseconds : microseconds;
}

#endif
