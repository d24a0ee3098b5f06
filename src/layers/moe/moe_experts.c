/* The experts under a caller's routing: sort, both projections, combine. The backward pass sorts again, which takes
 * microseconds and leaves it nothing to trust. */
#include "layers/moe/experts.h"
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_combine/combine.h"
#include "ops/moe_sort/sort.h"

static int64_t routed_rows(const kiln_header *args, const int64_t *size) {
  (void)args;
  return kiln_routed_rows(size[T], size[K]);
}

static double make_id(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return kiln_make_expert_id(size[E], random);
}

#define DIMENSIONS(width)                                                                      \
  SIZES, [R] = {"R", .run_time = true, .derive = routed_rows}, [I] = {"I", .derive = (width)}, \
         [T] = {"T", .example = 8192, .run_time = true}, [K] = {"K", .example = 8}
#define IDS INPUT(expert_ids), TOKENS(K), INTEGERS, .make = make_id
#define SCORES INPUT(expert_weights), TOKENS(K), ANY_FLOAT, .any_layout = true, .fill = KILN_FILL_WEIGHT, .fill_by = K

#define ARGS kiln_moe_experts_args
ACTIVATED_WIDTH(width)
static const kiln_dimension dimensions[] = {DIMENSIONS(width)};
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {IDS},
    {SCORES},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {OUTPUT(out), TOKENS(D), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(pre), .optional = true, PRE},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_moe_experts_backward_args
ACTIVATED_WIDTH(backward_width)
static const kiln_dimension backward_dimensions[] = {DIMENSIONS(backward_width)};
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {IDS},
    {SCORES},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {INPUT(pre), PRE},
    {INPUT(grad_out), TOKENS(D), .like = AT(x)},
    {GRADIENT(x), TOKENS(D)},
    {GRADIENT(expert_weights), TOKENS(K), .any_layout = true},
    {GRADIENT(gate_up_weight), .shape = {E, H, D}},
    {GRADIENT(down_weight), .shape = {E, D, I}},
    {ACTIVATION},
};

static kiln_status check(kiln_call *call) {
  return kiln_check_experts(call, ((const kiln_moe_experts_args *)kiln_call_args(call))->activation);
}

static kiln_status check_backward(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

static double backward_flops(const kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  return kiln_backward_flops(call, &args->grad_x, &args->grad_gate_up_weight, &args->grad_down_weight);
}

const kiln_operation kiln_moe_experts_operation = {
    .id = KILN_OP_MOE_EXPERTS,
    .name = "moe_experts",
    .summary = "the weighted sum of each token's experts",
    TABLES(kiln_moe_experts_args, dimensions, fields),
    .check = check,
    .products = 2,
    .stepwise = true,
    .flops = kiln_forward_flops,
};

static const char *const backward_variants[] = {
    "grad_x=dense grad_expert_weights=dense grad_gate_up_weight=dense grad_down_weight=dense", "grad_x=dense", NULL};

const kiln_operation kiln_moe_experts_backward_operation = {
    .id = KILN_OP_MOE_EXPERTS_BACKWARD,
    .name = "moe_experts_backward",
    .summary = "the gradients of moe_experts",
    TABLES(kiln_moe_experts_backward_args, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 2,
    .stepwise = true,
    .flops = backward_flops,
};

/* ---- Steps ---- */

static kiln_status sort(kiln_job *job, const kiln_call *call, kiln_tensor ids, kiln_tensor weights,
                        kiln_sorted_rows *rows, kiln_tensor *row_of_pair) {
  *rows = (kiln_sorted_rows){.count = call->size[R],
                             .offsets = kiln_job_scratch(job, KILN_INT32, 1, (int64_t[]){call->size[E] + 1}),
                             .tokens = kiln_job_scratch(job, KILN_INT32, 1, &call->size[R]),
                             .weights = kiln_job_scratch(job, KILN_FLOAT32, 1, &call->size[R])};
  *row_of_pair = kiln_job_scratch(job, KILN_INT32, ids.rank, ids.shape);
  kiln_moe_sort_args args;
  kiln_operation_init(&kiln_moe_sort_operation, &args.header, sizeof args);
  args.expert_ids = ids, args.expert_weights = weights, args.experts = call->size[E], args.rows = *row_of_pair;
  args.expert_offsets = rows->offsets, args.token_indices = rows->tokens, args.router_weights = rows->weights;
  return kiln_job_call(job, &kiln_moe_sort_operation, &args.header);
}

static kiln_status run_moe_experts(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_experts_args *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  kiln_tensor row_of_pair;
  KILN_TRY(sort(job, call, args->expert_ids, args->expert_weights, &rows, &row_of_pair));
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  kiln_tensor results = kiln_rows_scratch(job, &rows, args->x.dtype, call->size[D]);
  KILN_TRY(kiln_experts_forward(job, &rows, &experts, args->x, args->pre, results));
  return kiln_job_combine(job, results, row_of_pair, rows.weights, args->out);
}

static kiln_status run_moe_experts_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  kiln_tensor row_of_pair;
  KILN_TRY(sort(job, call, args->expert_ids, args->expert_weights, &rows, &row_of_pair));
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  kiln_experts_gradients pass = {args->x, args->grad_out, args->pre, args->grad_gate_up_weight, args->grad_down_weight};
  bool for_x = kiln_tensor_present(&args->grad_x), for_weights = kiln_tensor_present(&args->grad_expert_weights);
  if (for_x) pass.grad_rows = kiln_rows_scratch(job, &rows, args->x.dtype, call->size[D]);
  if (for_weights) pass.grad_weights = kiln_job_scratch(job, KILN_FLOAT32, 1, &rows.count);
  KILN_TRY(kiln_experts_backward(job, &rows, &experts, &pass));
  if (for_x) KILN_TRY(kiln_job_combine(job, pass.grad_rows, row_of_pair, (kiln_tensor){0}, args->grad_x));
  if (!for_weights) return KILN_OK;

  kiln_moe_unsort_args back;
  kiln_operation_init(&kiln_moe_unsort_operation, &back.header, sizeof back);
  back.values = pass.grad_weights, back.rows = row_of_pair, back.out = args->grad_expert_weights;
  return kiln_job_call(job, &kiln_moe_unsort_operation, &back.header);
}

KILN_PRODUCT_FAMILIES(moe_experts);
KILN_PRODUCT_FAMILIES(moe_experts_backward);
