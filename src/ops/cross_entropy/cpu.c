#include "ops/rows/cpu.h"
#include "ops/cross_entropy/cross_entropy.h"

#include <float.h>
#include <math.h>

/* A row of logits, and how it is scored. */
typedef struct {
  kiln_row x;
  const kiln_tensor *weight;
  int64_t width, target;
  bool ignored;
  double smoothing, z_loss, softcap;
} logits;

/* For any of the three argument structs, which name these fields alike. */
#define LOGITS(args, call, row)                                                                                  \
  {                                                                                                              \
    kiln_row_of(&(args)->x, row), &(args)->weight, (call)->size[ROWS_N], kiln_integer_get(&(args)->target, row), \
        kiln_integer_get(&(args)->target, row) == (args)->ignore_index, (args)->label_smoothing, (args)->z_loss, \
        (args)->softcap                                                                                          \
  }

static double capped(const logits *l, int64_t i) {
  double x = kiln_row_get(l->x, i);
  return l->softcap > 0 ? l->softcap * tanh(x / l->softcap) : x;
}

static bool is_class(int64_t target, int64_t classes) { return target >= 0 && target < classes; }

static double weight_of(const kiln_tensor *weight, int64_t index) {
  return kiln_tensor_present(weight) ? kiln_row_get(kiln_row_of(weight, 0), index) : 1;
}

static double lse_of(const logits *l) {
  double peak = -DBL_MAX, sum = 0;
  for (int64_t i = 0; i < l->width; i++) peak = fmax(peak, capped(l, i));
  for (int64_t i = 0; i < l->width; i++) sum += exp(capped(l, i) - peak);
  return peak + log(sum);
}

static double loss_of(const logits *l, double lse) {
  if (l->ignored || !is_class(l->target, l->width)) return l->ignored ? 0 : NAN;
  double surprise = lse - capped(l, l->target);
  double loss = weight_of(l->weight, l->target) * ((1 - l->smoothing) * surprise + l->z_loss * lse * lse);
  for (int64_t i = 0; l->smoothing > 0 && i < l->width; i++)
    loss += l->smoothing / (double)l->width * weight_of(l->weight, i) * (lse - capped(l, i));
  return loss;
}

/* `grad` is the gradient of the row's loss. */
static void differentiate(const logits *l, double lse, double grad, kiln_row grad_x) {
  if (l->ignored || !is_class(l->target, l->width)) {
    for (int64_t i = 0; i < l->width; i++) kiln_row_set(grad_x, i, l->ignored ? 0 : NAN);
    return;
  }
  double weight = weight_of(l->weight, l->target), spread = l->smoothing / (double)l->width;
  double on_target = (1 - l->smoothing) * weight, on_lse = on_target + 2 * l->z_loss * lse * weight;
  for (int64_t i = 0; spread > 0 && i < l->width; i++) on_lse += spread * weight_of(l->weight, i);

  for (int64_t i = 0; i < l->width; i++) {
    double z = capped(l, i), ratio = l->softcap > 0 ? z / l->softcap : 0;
    double slope = on_lse * exp(z - lse) - spread * weight_of(l->weight, i) - (i == l->target ? on_target : 0);
    kiln_row_set(grad_x, i, grad * slope * (1 - ratio * ratio));
  }
}

static void total(const kiln_loss_total_args *args) {
  double loss = 0, total_weight = 0;
  for (int64_t row = 0; row < kiln_tensor_elements(&args->losses); row++) {
    int64_t target = kiln_integer_get(&args->target, row);
    loss += kiln_element_get(&args->losses, row);
    if (target != args->ignore_index)
      total_weight += is_class(target, args->weight.shape[0]) ? weight_of(&args->weight, target) : 1;
  }
  kiln_element_set(&args->loss, 0, args->reduction == KILN_REDUCTION_MEAN ? loss / total_weight : loss);
  kiln_element_set(&args->total_weight, 0, total_weight);
}

/* ---- The operations ---- */

static kiln_status forward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_cross_entropy_args *args = kiln_call_args(call);
  logits l = LOGITS(args, call, row);
  double lse = lse_of(&l);
  kiln_element_set(&args->losses, row, loss_of(&l, lse));
  kiln_element_set(&args->lse, row, lse);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  KILN_TRY(kiln_for_each(call, call->size[ROWS_M], forward_row));
  kiln_loss_total_args totals = kiln_cross_entropy_totals(kiln_call_args(call));
  total(&totals);
  return KILN_OK;
}

static kiln_status backward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_cross_entropy_backward_args *args = kiln_call_args(call);
  logits l = LOGITS(args, call, row);
  double grad = kiln_element_get(&args->grad_losses, row);
  if (kiln_tensor_present(&args->total_weight)) grad /= kiln_element_get(&args->total_weight, 0);
  differentiate(&l, kiln_element_get(&args->lse, row), grad, kiln_row_of(&args->grad_x, row));
  return KILN_OK;
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M], backward_row);
}

static kiln_status fused_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_cross_entropy_fused_args *args = kiln_call_args(call);
  logits l = LOGITS(args, call, row);
  double lse = l.ignored ? 0 : lse_of(&l);
  double grad = kiln_tensor_present(&args->grad_losses) ? kiln_element_get(&args->grad_losses, row) : 1;
  kiln_element_set(&args->losses, row, loss_of(&l, lse));
  differentiate(&l, lse, grad, kiln_row_of(&args->grad_x, row));
  return KILN_OK;
}

static kiln_status run_fused(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M], fused_row);
}

static kiln_status run_total(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  total(kiln_call_args(call));
  return KILN_OK;
}

KILN_CPU_FAMILY(cross_entropy, run);
KILN_CPU_FAMILY(cross_entropy_backward, run_backward);
KILN_CPU_FAMILY(cross_entropy_fused, run_fused);
KILN_CPU_FAMILY(loss_total, run_total);
