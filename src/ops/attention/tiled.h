/* What the launchers of the families on tensor cores share. */
#ifndef KILN_OPS_ATTENTION_TILED_H
#define KILN_OPS_ATTENTION_TILED_H

#include "ops/attention/attention.h"

enum { TILED_RESERVED_BYTES = 1024 /* of an SM's shared memory, for each block */, SM_REGISTERS = 65536 };

#define TILED_UNREADABLE "it needs 16-bit inputs with dense heads that start on 16-byte boundaries"
#define TILED_TOO_LARGE "its tiles would not fit in shared memory at this head size"
#define TILED_TOO_MANY_REGISTERS "its tile would not fit in registers at this head size"

#define DEFINE(name, value) \
  { #name, value }

/* The defines that tiled.cuh and softmax.cuh read, and those that say which keys a query may see. */
#define TILE_DEFINES(p, head, width)                                                                        \
  DEFINE(HEAD, head), DEFINE(WIDTH, width), DEFINE(DTYPE, (p)->q.dtype), DEFINE(SOFTCAP, (p)->softcap > 0), \
      DEFINE(FOLDED, kiln_tiled_folds_scale(p))
#define MASK_DEFINES(p) \
  DEFINE(PACKED, (p)->spans > 0), DEFINE(KEY_MASK, (p)->mask.dtype != ABSENT), DEFINE(SCORE_MASK, (p)->score_mask.dtype)

/* Whether TMA and cp.async can bring a [B, S, H, D] tensor to the tensor cores from where it lies. */
bool kiln_tiled_reads(const kiln_tensor *tensor);

/* The head size that products are formed over. Loads supply zeros for the rest. */
int kiln_tiled_head(const attention_problem *problem);

/* Whether scores need nothing but a positive scale, which the softmax then folds into its exponent. */
bool kiln_tiled_folds_scale(const attention_problem *problem);

/* How many blocks an SM has the shared memory for. */
int kiln_tiled_blocks_fitting(const kiln_call *call, int shared_bytes);

/* A schedule with no tickets. `head_bytes` is what one head's items share. */
attention_schedule kiln_tiled_schedule(const kiln_call *call, int64_t heads, int64_t tiles, double head_bytes);

/* Surveys the masks, if there are any. */
kiln_status kiln_tiled_survey(kiln_job *job, const kiln_call *call, const attention_problem *problem, int tile_queries,
                              int tile_keys, attention_survey *survey);

/* ---- The forward pass ---- */

bool kiln_tiled_windowed(const attention_problem *problem);

/* Whether the call's sequences are packed, and it knows how long they can be; see forward.cuh. */
static inline bool kiln_tiled_by_sequence(const kiln_call *call, const attention_problem *problem) {
  return problem->spans && kiln_call_packed(call);
}

/* Whether some tasks may be longer than others. */
bool kiln_tiled_uneven(const kiln_call *call, const attention_problem *problem, int tile_queries);

/* The tasks that are not empty, and the tiles of keys in one, on average. */
typedef struct {
  double tasks, steps;
} tiled_work;
tiled_work kiln_tiled_work(const attention_problem *problem, int tile_queries, int tile_keys);

const char *kiln_tiled_declines(const kiln_call *call, int tile_queries, int shared_bytes);

/* Fills in the schedule and the survey of `params`, whose problem is set. */
kiln_status kiln_tiled_plan(kiln_job *job, const kiln_call *call, int tile_queries, int tile_keys,
                            attention_params *params);

#endif
