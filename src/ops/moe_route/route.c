#include "ops/moe_route/route.h"

#include "ops/moe_sort/sort.h"
#include "ops/table.h"

enum { T = ROUTE_T, E, K };

#define PER_TOKEN(width) .first = KILN_FIRST_MANY, .shape = {T, width}
#define NORMALIZE SCALAR(normalize, FLAG), .initial = 1

static int64_t top_k_of(const kiln_header *args, const int64_t *size) {
  (void)size;
  return ((const kiln_moe_route_args *)args)->top_k;
}

static const kiln_dimension dimensions[] = {
    [T] = {"T", .example = 8192, .run_time = true},
    [E] = {"E", .example = 128, .max = MOE_MAX_EXPERTS},
    [K] = {"K", .derive = top_k_of},
};

static const kiln_dimension backward_dimensions[] = {
    [T] = {"T", .example = 8192, .run_time = true},
    [E] = {"E", .example = 128, .max = MOE_MAX_EXPERTS},
    [K] = {"K", .example = 8},
};

#define ARGS kiln_moe_route_args
static const kiln_field fields[] = {
    {INPUT(router_logits), PER_TOKEN(E), .dtypes = KILN_FLOATS, .any_layout = true},
    {OUTPUT(expert_weights), PER_TOKEN(K), ONLY(KILN_FLOAT32), .any_layout = true},
    {OUTPUT(expert_ids), PER_TOKEN(K), ONLY(KILN_INT32), .any_layout = true},
    {SCALAR(top_k, INTEGER), .initial = 1},
    {NORMALIZE},
};

#undef ARGS
#define ARGS kiln_moe_route_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(router_logits), PER_TOKEN(E), .dtypes = KILN_FLOATS, .any_layout = true},
    {INPUT(grad_expert_weights), PER_TOKEN(K), ONLY(KILN_FLOAT32), .any_layout = true},
    {OUTPUT(grad_router_logits), PER_TOKEN(E), .dtypes = KILN_FLOATS, .like = AT(router_logits), .any_layout = true},
    {NORMALIZE},
};

kiln_status kiln_check_top_k(int64_t top_k, int64_t experts) {
  if (top_k >= 1 && top_k <= experts) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "top_k is %lld; it must be from 1 to the number of experts, which is %lld",
                   (long long)top_k, (long long)experts);
}

static kiln_status check(kiln_call *call) { return kiln_check_top_k(call->size[K], call->size[E]); }

const kiln_operation kiln_moe_route_operation = {
    .id = KILN_OP_MOE_ROUTE,
    .name = "moe_route",
    .summary = "each token's top experts, and their softmax weights",
    TABLES(kiln_moe_route_args, dimensions, fields),
    .check = check,
};

const kiln_operation kiln_moe_route_backward_operation = {
    .id = KILN_OP_MOE_ROUTE_BACKWARD,
    .name = "moe_route_backward",
    .summary = "the gradient of moe_route",
    TABLES(kiln_moe_route_backward_args, backward_dimensions, backward_fields),
    .check = check,
};
