#include "base/integer.h"
#include "ops/cross_entropy/cross_entropy.h"
#include "ops/cross_entropy/params.cuh"
#include "ops/layout.h"
#include "ops/rows/family.h"

enum {
  SUM_THREADS = 1024,
  ROWS_IN_ONE_BLOCK = 16 * SUM_THREADS, /* beyond these, a second launch is sooner than one SM */
  ROWS_PER_BLOCK = 4 * SUM_THREADS
};

static cross_entropy_params params_of(int64_t ignore_index, double smoothing, double z_loss, double softcap) {
  return (cross_entropy_params){.ignore_index = ignore_index,
                                .smoothing = (float)smoothing,
                                .z_loss = (float)z_loss,
                                .softcap = (float)softcap,
                                .inverse_softcap = softcap > 0 ? (float)(1 / softcap) : 0};
}

static kiln_status launch_total(kiln_job *job, const kiln_loss_total_args *args) {
  total_params params = {.count = kiln_tensor_elements(&args->losses),
                         .classes = args->weight.shape[0],
                         .ignore_index = args->ignore_index,
                         .weight_step = kiln_tensor_step(&args->weight),
                         .losses = args->losses.data,
                         .target = args->target.data,
                         .weight = args->weight.data,
                         .loss = args->loss.data,
                         .total_weight = args->total_weight.data,
                         .takes_mean = args->reduction == KILN_REDUCTION_MEAN,
                         .losses_layout = kiln_strided(&args->losses, args->losses.rank),
                         .target_layout = kiln_strided(&args->target, args->target.rank)};
  kiln_kernel_spec kernel = {
      .file = "ops/cross_entropy/total.cu",
      .entry = "cross_entropy_total",
      .threads = SUM_THREADS,
      .shared_bytes = 2 * SUM_THREADS / WARP * (int)sizeof(float),
      .starts_early = true,
      .defines = {{"TARGET_DTYPE", args->target.dtype},
                  {"WEIGHT_DTYPE", args->weight.dtype},
                  {"UNEVEN_ROWS", params.losses_layout.rank > 1 || params.target_layout.rank > 1}}};
  if (params.count > ROWS_IN_ONE_BLOCK) {
    int64_t blocks = kiln_min(kiln_ceil_div(params.count, ROWS_PER_BLOCK), SUM_THREADS);
    params.sums = kiln_job_scratch(job, KILN_FLOAT32, 2, (int64_t[]){blocks, 2}).data;
    KILN_TRY(kiln_job_launch(job, &kernel, blocks, &params));
    params.partials = params.sums, params.sums = NULL, params.count = blocks;
  }
  return kiln_job_launch(job, &kernel, 1, &params);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_cross_entropy_args *args = kiln_call_args(call);
  cross_entropy_params params = params_of(args->ignore_index, args->label_smoothing, args->z_loss, args->softcap);
  kiln_kernel_spec kernel = {.file = "ops/cross_entropy/forward.cu", .entry = "cross_entropy_forward"};
  KILN_TRY(kiln_rows_launch(job, call, config, kernel, &params, &params.rows));
  if (!kiln_tensor_present(&args->loss) && !kiln_tensor_present(&args->total_weight)) return KILN_OK;
  kiln_loss_total_args totals = kiln_cross_entropy_totals(args);
  return launch_total(job, &totals);
}

/* Only label smoothing needs the sum. Without it the kernel is given nothing to add. */
static kiln_status launch_weight_sum(kiln_job *job, const kiln_cross_entropy_backward_args *args, const float **sum) {
  weight_sum_params params = {.weight = args->weight.data,
                              .count = args->label_smoothing > 0 ? args->weight.shape[0] : 0,
                              .step = kiln_tensor_step(&args->weight),
                              .sum = kiln_job_scratch(job, KILN_FLOAT32, 0, NULL).data};
  kiln_kernel_spec kernel = {.file = "ops/cross_entropy/weight_sum.cu",
                             .entry = "cross_entropy_weight_sum",
                             .threads = SUM_THREADS,
                             .shared_bytes = SUM_THREADS / WARP * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"DTYPE", args->weight.dtype}}};
  *sum = params.sum;
  return kiln_job_launch(job, &kernel, 1, &params);
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_cross_entropy_backward_args *args = kiln_call_args(call);
  cross_entropy_params params = params_of(args->ignore_index, args->label_smoothing, args->z_loss, args->softcap);
  params.total_weight = args->total_weight.data;
  if (kiln_tensor_present(&args->weight)) KILN_TRY(launch_weight_sum(job, args, &params.weight_sum));
  kiln_kernel_spec kernel = {.file = "ops/cross_entropy/backward.cu", .entry = "cross_entropy_backward"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params.rows);
}

static kiln_status run_fused(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_cross_entropy_fused_args *args = kiln_call_args(call);
  cross_entropy_params params = params_of(args->ignore_index, args->label_smoothing, args->z_loss, args->softcap);
  kiln_kernel_spec kernel = {.file = "ops/cross_entropy/fused.cu", .entry = "cross_entropy_fused"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params.rows);
}

static kiln_status run_total(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return launch_total(job, kiln_call_args(call));
}

/* It has too many registers for larger blocks to fill an SM, or for blocks that loop over rows. */
static const kiln_row_knobs fused_configs[] = {{256, 2, 0, 16}, {256, 4, 0, 16}, {256, 8, 1, 16}, {256, 16, 1, 16}};

KILN_ROW_FAMILIES(cross_entropy, kiln_rows_reducing, run);
KILN_ROW_FAMILIES(cross_entropy_backward, kiln_rows_mapping, run_backward);
KILN_ROW_FAMILIES(cross_entropy_fused, fused_configs, run_fused);

/* Both tiers launch the kernel that cross_entropy's own families end with. */
KILN_STREAMING_FAMILIES(loss_total, blocks, NULL, run_total);
