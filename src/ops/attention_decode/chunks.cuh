/* How a sequence's keys are cut into chunks, by a length that only the device knows. Plain C. */
#ifndef KILN_OPS_ATTENTION_DECODE_CHUNKS_CUH
#define KILN_OPS_ATTENTION_DECODE_CHUNKS_CUH

#include "ops/attention/sequence.cuh"
#include "ops/attention_decode/params.cuh"

/* Keys are counted from the cache's start here, so that tiles line up with pages. */
typedef struct {
  range seen;             /* by any query */
  int first, size, count; /* of the chunks; there is always one */
} chunking;

DEVICE chunking chunk_keys(const decode_params *params, i64 batch) {
  const attention_problem *p = &params->problem;
  range keys = cached_keys(p, batch);
  chunking c = {{max_int(keys.first, keys.end - p->queries - p->left), keys.end}, 0, 0, 0};
  c.first = c.seen.first / DECODE_CHUNK_MULTIPLE * DECODE_CHUNK_MULTIPLE;
  int length = max_int(keys.end - c.first, 1), even = (length + params->wanted - 1) / params->wanted;
  c.size = min_int((even + DECODE_CHUNK_MULTIPLE - 1) / DECODE_CHUNK_MULTIPLE * DECODE_CHUNK_MULTIPLE, params->longest);
  c.count = (length + c.size - 1) / c.size;
  return c;
}

#endif
