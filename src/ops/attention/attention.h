/* The operation of kiln_attention_args, its families, and what the backward pass and decoding share with it. */
#ifndef KILN_OPS_ATTENTION_ATTENTION_H
#define KILN_OPS_ATTENTION_ATTENTION_H

#include "kiln/attention.h"
#include "operator/job.h"
#include "ops/attention/params.cuh"

/* Of the forward and backward passes. N counts offsets. */
enum { ATTENTION_B = 1, ATTENTION_S, ATTENTION_T, ATTENTION_H, ATTENTION_G, ATTENTION_D, ATTENTION_N };
extern const kiln_dimension kiln_attention_dimensions[ATTENTION_N + 1];
extern const char *const kiln_attention_variants[];

enum { ATTENTION_MAX_HEAD_SIZE = 256 };

extern const kiln_operation kiln_attention_operation;
extern const kiln_family kiln_attention_cpu, kiln_attention_general, kiln_attention_sm80, kiln_attention_sm90,
    kiln_attention_repack;

/* The rules beyond the field table's. It settles the default `scale`, which may be the one in `args`. */
kiln_status kiln_attention_check(const kiln_attention_args *args, double *scale);

/* Makes up the offsets of packed sequences. */
double kiln_attention_make_query_offset(const int64_t *size, int64_t index, kiln_random *random);
double kiln_attention_make_key_offset(const int64_t *size, int64_t index, kiln_random *random);

/* For any tensor whose dimensions start batch, token, head. */
attention_tensor kiln_attention_tensor(kiln_tensor tensor);

attention_problem kiln_attention_problem(const kiln_attention_args *args);

/* The pairs of a query and a key inside the window, over all heads. Packed sequences count as equally long. */
double kiln_attention_pairs(const attention_problem *problem);

/* The slots for the tiles of one batch's `tokens`. Packed sequences leave some of them empty. */
int64_t kiln_attention_slots(const attention_problem *problem, int tokens, int tile);

/* The forward pass of the two plain tiers, which serve caches too. */
kiln_status kiln_attention_compute(const attention_problem *problem);
kiln_status kiln_attention_launch_general(kiln_job *job, const kiln_call *call, const attention_problem *problem);

/* Replaces an input by a copy in `dtype`, unless the tuned families can read it as it is. */
kiln_status kiln_attention_repack_input(kiln_job *job, kiln_tensor *input, kiln_dtype dtype);

/* Why no such copies would help with these inputs, the first of which is q; or NULL. */
const char *kiln_attention_declines_repacking(const kiln_call *call, const kiln_tensor *const *inputs, int count);

#endif
