#include "ops/rows/cpu.h"
#include "ops/rotary/rotary.h"

#include <math.h>

static kiln_status turn_head(void *data, int64_t head) {
  const kiln_call *call = data;
  const kiln_rotary_args *args = kiln_call_args(call);
  int64_t pairs = call->size[ROTARY_F], token = head / call->size[ROTARY_H];
  int64_t position =
      kiln_tensor_present(&args->positions) ? kiln_integer_get(&args->positions, token) : token % call->size[ROTARY_S];
  bool known = position >= 0 && position < call->size[ROTARY_P];
  double direction = call->operation == &kiln_rotary_operation ? 1 : -1;
  kiln_row x = kiln_row_of(&args->x, head), out = kiln_row_of(&args->out, head);

  for (int64_t i = 0; i < pairs; i++) {
    int64_t first = args->interleaved ? 2 * i : i, second = first + (args->interleaved ? 1 : pairs);
    double cosine = known ? kiln_row_get(kiln_row_of(&args->cos, position), i) : NAN;
    double sine = known ? direction * kiln_row_get(kiln_row_of(&args->sin, position), i) : NAN;
    double a = kiln_row_get(x, first), b = kiln_row_get(x, second);
    kiln_row_set(out, first, a * cosine - b * sine);
    kiln_row_set(out, second, b * cosine + a * sine);
  }
  for (int64_t i = 2 * pairs; i < call->size[ROTARY_D]; i++) kiln_row_set(out, i, kiln_row_get(x, i));
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROTARY_B] * call->size[ROTARY_S] * call->size[ROTARY_H], turn_head);
}

KILN_CPU_FAMILY(rotary, run);
KILN_CPU_FAMILY(rotary_backward, run);
