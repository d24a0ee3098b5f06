#include "ops/attention_backward/backward.h"

#include "ops/attention/table.h"

#include <math.h>

/* The gradients are a function of any out and lse, so made-up ones need only be of the usual size. */
static double make_lse(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return log((double)size[T] + 1) + 0.5 + kiln_random_normal(random) / 8;
}

#define ARGS kiln_attention_backward_args
static const kiln_field fields[] = {
    ATTENTION_INPUTS,
    {INPUT(out), BATCHED(S, H, D), .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true, .fill = KILN_FILL_WEIGHT,
     .fill_by = T},
    {INPUT(lse), BATCHED(H, S), ONLY(KILN_FLOAT32), .any_layout = true, .make = make_lse},
    {INPUT(grad_out), BATCHED(S, H, D), .like = AT(q)},
    {OUTPUT(grad_q), BATCHED(S, H, D), .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true},
    {OUTPUT(grad_k), BATCHED(T, G, D), .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true, .like_first = true},
    {OUTPUT(grad_v), BATCHED(T, G, D), .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true, .like_first = true},
    ATTENTION_OPTIONS,
};

static kiln_attention_args forward_of(const kiln_attention_backward_args *args) {
  return (kiln_attention_args){.q = args->q,
                               .k = args->k,
                               .v = args->v,
                               .mask = args->mask,
                               .score_mask = args->score_mask,
                               .cu_seqlens_q = args->cu_seqlens_q,
                               .cu_seqlens_k = args->cu_seqlens_k,
                               .out = args->out,
                               .lse = args->lse,
                               .scale = args->scale,
                               .softcap = args->softcap,
                               .window_left = args->window_left,
                               .window_right = args->window_right,
                               .causal = args->causal};
}

attention_problem kiln_attention_backward_problem(const kiln_call *call) {
  kiln_attention_args forward = forward_of(kiln_call_args(call));
  return kiln_attention_problem(&forward);
}

attention_gradients kiln_attention_gradients(const kiln_call *call) {
  const kiln_attention_backward_args *args = kiln_call_args(call);
  return (attention_gradients){kiln_attention_tensor(args->grad_out), kiln_attention_tensor(args->grad_q),
                               kiln_attention_tensor(args->grad_k), kiln_attention_tensor(args->grad_v)};
}

static kiln_status check(kiln_call *call) {
  kiln_attention_backward_args *args = (kiln_attention_backward_args *)&call->args;
  int rank = args->q.rank;
  if (args->out.rank != rank || args->grad_out.rank != rank || args->lse.rank != rank - 1)
    return KILN_FAIL(KILN_INVALID, "q is %s; out, lse and grad_out must have a B if and only if it has",
                     kiln_tensor_shape_text(&args->q).text);
  kiln_attention_args forward = forward_of(args);
  return kiln_attention_check(&forward, &args->scale);
}

static double flops(const kiln_call *call) {
  attention_problem problem = kiln_attention_backward_problem(call);
  return 10 * kiln_attention_pairs(&problem) * problem.head_size;
}

const kiln_operation kiln_attention_backward_operation = {
    .id = KILN_OP_ATTENTION_BACKWARD,
    .name = "attention_backward",
    .summary = "the gradients of attention",
    TABLES(kiln_attention_backward_args, kiln_attention_dimensions, fields),
    .variants = kiln_attention_variants,
    .check = check,
    .products = 2,
    .flops = flops,
};
