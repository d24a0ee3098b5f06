/* What the families on tensor cores share: cutting the keys into chunks, and merging those chunks' results.
 * Each kernel has two families, for decoding and for a plain call that has few queries. `call` may be of either. */
#ifndef KILN_OPS_ATTENTION_DECODE_CHUNKED_H
#define KILN_OPS_ATTENTION_DECODE_CHUNKED_H

#include "ops/attention/tiled.h"
#include "ops/attention_decode/decode.h"

enum { DECODE_TILE_KEYS = 64, DECODE_MOST_ROWS = 64 };

/* What a configuration makes of a call. */
typedef struct {
  int head, rows, stages, shared_bytes, blocks_per_sm;
  double step; /* the microseconds in which a block takes a tile of keys and values, if memory keeps up */
} decode_block;

/* The defines that rows.cuh and the kernels read, beside TILE_DEFINES. */
#define DECODE_DEFINES(p, block)                                                                   \
  DEFINE(ROWS, (block).rows), DEFINE(TILE_KEYS, DECODE_TILE_KEYS), DEFINE(STAGES, (block).stages), \
      DEFINE(GROUP, (p)->group), DEFINE(OUT_DTYPE, (p)->out.dtype), DEFINE(PAGED, (p)->pages.dtype != ABSENT)

attention_problem kiln_chunked_problem(const kiln_call *call);

/* The keys (0) or the values (1). */
const kiln_tensor *kiln_chunked_cache(const kiln_call *call, int which);

/* Whether both are as kiln_tiled_reads() asks. */
bool kiln_chunked_aligned(const kiln_call *call);

const char *kiln_chunked_declines(const kiln_call *call, decode_block block);

double kiln_chunked_estimate(const kiln_call *call, decode_block block);

/* The `tile` of each kind of family. */
int64_t kiln_chunked_cache_tile(const void *config, int dimension);
int64_t kiln_chunked_plain_tile(const void *config, int dimension);

/* Appends, attends and merges. `params` has its problem and anything that is the kernel's own. */
kiln_status kiln_chunked_launch(kiln_job *job, const kiln_call *call, decode_block block,
                                const kiln_kernel_spec *kernel, decode_params *params);

#endif
