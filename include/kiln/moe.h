/* The argument structs of mixture-of-experts layers, in the terms of operations.h and linear.h.
 *
 * Each of E experts is an MLP without biases, from D values to I and back. Its gate_up_weight has H rows, the gates
 * first. A token goes to K experts, and each such pair is one of R rows, which are sorted by expert. Expert e has the
 * rows from offsets[e] up to offsets[e + 1]. "Index" is int32 or int64.
 *
 * The host reads no id, count or offset, so a call never synchronises and can be captured in a graph. Whatever their
 * values, no access strays. A repeated call gives the same bits. E is at most 4096, and R at most 2^30. */
#ifndef KILN_MOE_H
#define KILN_MOE_H

#include "kiln/operations.h"

/* ---- Layers ---- */

/* out = the sum over k of expert_weights[k] * expert[expert_ids[k]](x). Ids outside [0, E), such as -1, are skipped.
 * The backward pass takes all the optional outputs. */
typedef struct kiln_moe_experts_args {
  kiln_header header;
  kiln_tensor x;              /* [..., D], float */
  kiln_tensor expert_ids;     /* [..., K], index */
  kiln_tensor expert_weights; /* [..., K], float */
  kiln_tensor gate_up_weight; /* [E, H, D], x's dtype */
  kiln_tensor down_weight;    /* [E, D, I], x's dtype */
  kiln_tensor out;            /* [..., D], float */
  kiln_tensor pre;            /* optional output: [R, H], x's dtype; the activation's input */

  /* Optional outputs: those of moe_sort. */
  kiln_tensor rows, expert_offsets, token_indices, router_weights;
  int32_t activation; /* kiln_activation; KILN_SWIGLU */
  int32_t reserved;
} kiln_moe_experts_args;

typedef struct kiln_moe_experts_backward_args {
  kiln_header header;
  kiln_tensor x, gate_up_weight, down_weight, pre;                 /* as in the forward call */
  kiln_tensor rows, expert_offsets, token_indices, router_weights; /* likewise */
  kiln_tensor grad_out;                                            /* [..., D], x's dtype */

  /* Each is optional, float, and of the shape of what it is named after. */
  kiln_tensor grad_x, grad_expert_weights, grad_gate_up_weight, grad_down_weight;
  int32_t activation;
  int32_t reserved;
} kiln_moe_experts_backward_args;

/* moe_route, and then moe_experts. */
typedef struct kiln_moe_args {
  kiln_header header;
  kiln_tensor x;                                                   /* [..., D], float */
  kiln_tensor router_logits;                                       /* [..., E], float */
  kiln_tensor gate_up_weight, down_weight, out, pre;               /* as for moe_experts */
  kiln_tensor rows, expert_offsets, token_indices, router_weights; /* likewise */
  int64_t top_k;                                                   /* K, from 1 to E; 1 */
  int32_t normalize;                                               /* 1 */
  int32_t activation;                                              /* kiln_activation; KILN_SWIGLU */
} kiln_moe_args;

typedef struct kiln_moe_backward_args {
  kiln_header header;
  kiln_tensor x, router_logits, gate_up_weight, down_weight, pre;  /* as in the forward call */
  kiln_tensor rows, expert_offsets, token_indices, router_weights; /* likewise */
  kiln_tensor grad_out;                                            /* [..., D], x's dtype */

  /* Each is optional, float, and of the shape of what it is named after. */
  kiln_tensor grad_x, grad_router_logits, grad_gate_up_weight, grad_down_weight;
  int32_t normalize;
  int32_t activation;
} kiln_moe_backward_args;

/* ---- Layers for rows that are sorted already. The first counts[0] are expert 0's, and so on. ----
 *
 * A negative count is taken as 0, and the counts stop at the last row. Rows that no expert has give zeros. */

/* out = x @ weights[e]'. */
typedef struct kiln_group_gemm_args {
  kiln_header header;
  kiln_tensor x;       /* [R, D], float */
  kiln_tensor weights; /* [E, H, D], x's dtype */
  kiln_tensor counts;  /* [E], index */
  kiln_tensor out;     /* [R, H], float */
} kiln_group_gemm_args;

typedef struct kiln_group_gemm_backward_args {
  kiln_header header;
  kiln_tensor x, weights, counts; /* as in the forward call */
  kiln_tensor grad_out;           /* [R, H], x's dtype */
  kiln_tensor grad_x;             /* optional: [R, D], float */
  kiln_tensor grad_weights;       /* optional: [E, H, D], float */
} kiln_group_gemm_backward_args;

/* out = expert[e](x). */
typedef struct kiln_group_mlp_args {
  kiln_header header;
  kiln_tensor x;                           /* [R, D], float */
  kiln_tensor gate_up_weight, down_weight; /* as for moe_experts */
  kiln_tensor counts;                      /* [E], index */
  kiln_tensor out;                         /* [R, D], float */
  kiln_tensor pre;                         /* as for moe_experts */
  int32_t activation;                      /* kiln_activation; KILN_SWIGLU */
  int32_t reserved;
} kiln_group_mlp_args;

typedef struct kiln_group_mlp_backward_args {
  kiln_header header;
  kiln_tensor x, gate_up_weight, down_weight, counts, pre; /* as in the forward call */
  kiln_tensor grad_out;                                    /* [R, D], x's dtype */

  /* Each is optional, float, and of the shape of what it is named after. */
  kiln_tensor grad_x, grad_gate_up_weight, grad_down_weight;
  int32_t activation;
  int32_t reserved;
} kiln_group_mlp_backward_args;

/* ---- Projections with their activation, for a layer of one's own ----
 *
 * Offsets and token indices are taken as kiln/gemm.h takes a ragged product's. Without token indices, row r is token r.
 * A gated preact is interleaved: gate 0, up 0, gate 1, up 1 and so on. */

typedef enum kiln_gate_up_layout { KILN_CONCAT = 0, KILN_INTERLEAVED = 1 } kiln_gate_up_layout;

/* preact = x[token] @ gate_up_weight[e]' + gate_up_bias[e];  postact = activation(preact). */
typedef struct kiln_moe_up_proj_act_args {
  kiln_header header;
  kiln_tensor x;              /* [T, D], float */
  kiln_tensor gate_up_weight; /* [E, H, D], x's dtype */
  kiln_tensor expert_offsets; /* [E + 1], index */
  kiln_tensor token_indices;  /* optional: [R], index */
  kiln_tensor gate_up_bias;   /* optional: [E, H], float */
  kiln_tensor postact;        /* [R, I], float */
  kiln_tensor preact;         /* optional output: [R, H], x's dtype */
  int32_t activation;         /* kiln_activation; KILN_SWIGLU */
  int32_t gate_up_layout;     /* kiln_gate_up_layout: where the weight and the bias have their gates */
} kiln_moe_up_proj_act_args;

/* With G = grad_output[token] @ down_weight[e], a = activation(preact), and s the row's router weight or 1: grad_preact
 * is the gradient that s * G gives preact;  weighted_postact = s * a;  grad_router_weights = the sum of a * G. */
typedef struct kiln_moe_down_proj_dact_args {
  kiln_header header;
  kiln_tensor grad_output;         /* [T, D], float */
  kiln_tensor down_weight;         /* [E, D, I], grad_output's dtype */
  kiln_tensor gate_up_preact;      /* [R, H], float */
  kiln_tensor expert_offsets;      /* [E + 1], index */
  kiln_tensor token_indices;       /* optional: [R], index */
  kiln_tensor router_weights;      /* optional: [R], float */
  kiln_tensor grad_preact;         /* [R, H], float */
  kiln_tensor weighted_postact;    /* [R, I], float */
  kiln_tensor grad_router_weights; /* optional: [R], float32 */
  int32_t activation;              /* kiln_activation; KILN_SWIGLU */
  int32_t reserved;
} kiln_moe_down_proj_dact_args;

/* ---- The steps around the products ---- */

/* Each token's top_k largest logits, in falling order, with ties to the lower id. Their weights are a softmax over
 * those alone if `normalize` is not 0, and otherwise over all. NaN ranks as infinity, and either makes all K weights
 * NaN. */
typedef struct kiln_moe_route_args {
  kiln_header header;
  kiln_tensor router_logits;  /* [..., E], float */
  kiln_tensor expert_weights; /* output: [..., K], float32 */
  kiln_tensor expert_ids;     /* output: [..., K], int32 */
  int64_t top_k;              /* K, from 1 to E; 1 */
  int32_t normalize;          /* 1 */
  int32_t reserved;
} kiln_moe_route_args;

typedef struct kiln_moe_route_backward_args {
  kiln_header header;
  kiln_tensor router_logits;       /* as in the forward call */
  kiln_tensor grad_expert_weights; /* [..., K], float32 */
  kiln_tensor grad_router_logits;  /* [..., E], float */
  int32_t normalize;
  int32_t reserved;
} kiln_moe_route_backward_args;

/* Sorts the pairs by expert, keeping their order within each. A pair whose id is outside [0, E) has the row -1; as many
 * rows are left after the last offset, with the token -1 and the weight 0. */
typedef struct kiln_moe_sort_args {
  kiln_header header;
  kiln_tensor expert_ids;     /* [..., K], index */
  kiln_tensor expert_weights; /* [..., K], float */
  kiln_tensor rows;           /* output: [..., K], int32; each pair's row */
  kiln_tensor expert_offsets; /* output: [E + 1], int32 */
  kiln_tensor token_indices;  /* output: [R], int32; each row's token */
  kiln_tensor router_weights; /* output: [R], float32; each row's weight */
  int64_t experts;            /* E; 1 */
} kiln_moe_sort_args;

/* out = the sum over k of (router_weights * x)[rows[k]], in float32 and in order. A row outside [0, R) is skipped. */
typedef struct kiln_moe_combine_args {
  kiln_header header;
  kiln_tensor x;              /* [R, N], float */
  kiln_tensor rows;           /* [..., K], int32 */
  kiln_tensor router_weights; /* optional: [R], float32 */
  kiln_tensor out;            /* [..., N], float */
} kiln_moe_combine_args;

#endif
