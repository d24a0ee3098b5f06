/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_ATTENTION_DECODE_PARAMS_CUH
#define KILN_OPS_ATTENTION_DECODE_PARAMS_CUH

#include "ops/attention/params.cuh"

typedef struct {
  attention_problem problem;
  attention_tensor k_new, v_new;
  attention_tensor cos, sin;  /* a position is a batch, and a pair of channels a token */
  attention_tensor rotated_q; /* with cos, what attention reads in place of q */
  int pairs, interleaved;
  int query_step; /* 1 if each query has its own position, and 0 if all have the first's */
} append_params;

enum {
  DECODE_CHUNK_MULTIPLE = 128,
  DECODE_LANE_CHUNKS = 4, /* that one lane merges */
  DECODE_MAX_CHUNKS = DECODE_LANE_CHUNKS * WARP
};

/* A sequence's keys are cut into chunks by its length: as many as are `wanted`, but of no more than `longest` keys. */
typedef struct {
  tensor_map k, v; /* for Hopper */
  attention_problem problem;
  float *partial_out; /* [B, S, H, chunks, HEAD] */
  float *partial_lse; /* [B, S, H, chunks] */
  int chunks, wanted, longest;
  int merge_lanes; /* a power of two, and enough for all chunks */
  int row_tiles;   /* of pairs of a query and a head, for each key head */
  int box_keys;    /* that one of Hopper's copies brings: they never straddle pages */
} decode_params;

#endif
