#include "ops/rows/cpu.h"
#include "ops/cross_entropy/cross_entropy.h"

#include <float.h>
#include <math.h>

static double capped(double x, double softcap) { return softcap > 0 ? softcap * tanh(x / softcap) : x; }

static bool is_class(const kiln_call *call, int64_t target) { return target >= 0 && target < call->size[ROWS_N]; }

static double weight_of(const kiln_tensor *weight, int64_t index) {
  return kiln_tensor_present(weight) ? kiln_row_get(kiln_row_of(weight, 0), index) : 1;
}

static kiln_status forward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_cross_entropy_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N], target = kiln_integer_get(&args->target, row);
  kiln_row x = kiln_row_of(&args->x, row);
  double softcap = args->softcap, smoothing = args->label_smoothing;

  double peak = -DBL_MAX, sum = 0;
  for (int64_t i = 0; i < width; i++) peak = fmax(peak, capped(kiln_row_get(x, i), softcap));
  for (int64_t i = 0; i < width; i++) sum += exp(capped(kiln_row_get(x, i), softcap) - peak);
  double lse = peak + log(sum), loss = target == args->ignore_index ? 0 : NAN;

  if (target != args->ignore_index && is_class(call, target)) {
    double surprise = lse - capped(kiln_row_get(x, target), softcap);
    loss = weight_of(&args->weight, target) * ((1 - smoothing) * surprise + args->z_loss * lse * lse);
    for (int64_t i = 0; smoothing > 0 && i < width; i++)
      loss += smoothing / (double)width * weight_of(&args->weight, i) * (lse - capped(kiln_row_get(x, i), softcap));
  }
  kiln_element_set(&args->losses, row, loss);
  kiln_element_set(&args->lse, row, lse);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_cross_entropy_args *args = kiln_call_args(call);
  KILN_TRY(kiln_for_each(call, call->size[ROWS_M], forward_row));
  double loss = 0, total_weight = 0;
  for (int64_t row = 0; row < call->size[ROWS_M]; row++) {
    int64_t target = kiln_integer_get(&args->target, row);
    loss += kiln_element_get(&args->losses, row);
    if (target != args->ignore_index) total_weight += is_class(call, target) ? weight_of(&args->weight, target) : 1;
  }
  kiln_element_set(&args->loss, 0, args->reduction == KILN_REDUCTION_MEAN ? loss / total_weight : loss);
  kiln_element_set(&args->total_weight, 0, total_weight);
  return KILN_OK;
}

static kiln_status backward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_cross_entropy_backward_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N], target = kiln_integer_get(&args->target, row);
  kiln_row x = kiln_row_of(&args->x, row), grad_x = kiln_row_of(&args->grad_x, row);
  if (target == args->ignore_index || !is_class(call, target)) {
    for (int64_t i = 0; i < width; i++) kiln_row_set(grad_x, i, target == args->ignore_index ? 0 : NAN);
    return KILN_OK;
  }

  double lse = kiln_element_get(&args->lse, row), grad = kiln_element_get(&args->grad_losses, row);
  if (kiln_tensor_present(&args->total_weight)) grad /= kiln_element_get(&args->total_weight, 0);
  double weight = weight_of(&args->weight, target), spread = args->label_smoothing / (double)width;
  double on_target = (1 - args->label_smoothing) * weight, on_lse = on_target + 2 * args->z_loss * lse * weight;
  for (int64_t i = 0; spread > 0 && i < width; i++) on_lse += spread * weight_of(&args->weight, i);

  for (int64_t i = 0; i < width; i++) {
    double z = capped(kiln_row_get(x, i), args->softcap), ratio = args->softcap > 0 ? z / args->softcap : 0;
    double slope = on_lse * exp(z - lse) - spread * weight_of(&args->weight, i) - (i == target ? on_target : 0);
    kiln_row_set(grad_x, i, grad * slope * (1 - ratio * ratio));
  }
  return KILN_OK;
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M], backward_row);
}

KILN_CPU_FAMILY(cross_entropy, run);
KILN_CPU_FAMILY(cross_entropy_backward, run_backward);
