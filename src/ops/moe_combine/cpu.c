#include "ops/moe_combine/combine.h"

/* Element `column` of the row that entry `index` of `rows` names, or 0. */
static double element(const kiln_tensor *x, const kiln_tensor *rows, int64_t index, int64_t column) {
  int64_t row =
      kiln_tensor_present(rows) ? ((const int32_t *)rows->data)[kiln_tensor_offset(rows, rows->rank, index)] : index;
  return row >= 0 && row < x->shape[0] ? kiln_tensor_get(x, row * x->strides[0] + column * x->strides[1]) : 0;
}

static kiln_status combine(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  int64_t top_k = call->size[COMBINE_K];
  for (int64_t token = 0; token < call->size[COMBINE_T]; token++) {
    int64_t start = kiln_tensor_offset(&args->out, args->out.rank - 1, token);
    for (int64_t column = 0; column < call->size[COMBINE_N]; column++) {
      double sum = 0;
      for (int64_t k = 0; k < top_k; k++) sum += element(&args->x, &args->rows, token * top_k + k, column);
      kiln_tensor_set(&args->out, start + column * kiln_tensor_step(&args->out), sum);
    }
  }
  return KILN_OK;
}

static kiln_status sum_rows(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_row_sum_args *args = kiln_call_args(call);
  for (int64_t index = 0; index < call->size[COMBINE_T]; index++) {
    double sum = 0;
    for (int64_t column = 0; column < call->size[COMBINE_N]; column++)
      sum += element(&args->x, &args->rows, index, column);
    kiln_tensor_set(&args->out, kiln_tensor_offset(&args->out, args->out.rank, index), sum);
  }
  return KILN_OK;
}

const kiln_family kiln_moe_combine_cpu = {
    .name = "moe_combine_cpu", .operation = &kiln_moe_combine_operation, .tier = KILN_TIER_CPU, .run = combine};

const kiln_family kiln_row_sum_cpu = {
    .name = "row_sum_cpu", .operation = &kiln_row_sum_operation, .tier = KILN_TIER_CPU, .run = sum_rows};
