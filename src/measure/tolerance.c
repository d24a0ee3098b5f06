#include "measure/tolerance.h"

#include "base/integer.h"

#include <math.h>

enum { PEAK_TO_RMS = 4 };

static double roundoff(int dtype) {
  return dtype == KILN_BFLOAT16 ? 0x1p-8 : dtype == KILN_FLOAT16 ? 0x1p-11 : 0x1p-24;
}

static double operand_noise(const kiln_call *call, const kiln_field *output) {
  int products = call->operation->products;
  if (products == 0) return 0;
  const kiln_field *first = call->operation->fields; /* a model has its weights in float32 */
  kiln_dtype given = kiln_field_is_tensor(first) ? kiln_call_tensor(call, first)->dtype : KILN_FLOAT32;
  kiln_dtype used = kiln_call_operand_dtype(call, given);
  if (used != given) return products * roundoff(used);
  if (given == KILN_FLOAT32 && call->options.precision == KILN_PRECISION_TF32) return products * 0x1p-11;
  if (kiln_dtype_in(given, KILN_FP8S)) return 0x1p-13; /* the tensor cores keep few bits of such a sum */
  return output == kiln_first_output(call->operation) || output->like_first ? (products - 1) * roundoff(used) : 0;
}

/* The reference rounds between steps too, but a value that is near a tie may go the other way. */
static double stepwise_noise(const kiln_call *call) {
  int64_t longest = 0;
  for (int d = 1; d < call->operation->dimension_count; d++) longest = kiln_max(longest, call->size[d]);
  kiln_dtype given = kiln_call_tensor(call, call->operation->fields)->dtype;
  double sums = (16 + (double)longest / 4) * roundoff(KILN_FLOAT32) * call->operation->products;
  return sums + (given == KILN_FLOAT32 ? operand_noise(call, kiln_first_output(call->operation)) : roundoff(given) / 2);
}

kiln_tolerance kiln_tolerance_for(const kiln_call *call, kiln_tier tier, const kiln_field *output,
                                  kiln_dtype reference_dtype, kiln_magnitude reference) {
  int dtype = kiln_call_tensor(call, output)->dtype;
  if (!kiln_dtype_in(dtype, KILN_FLOATS)) return (kiln_tolerance){0};
  if (kiln_options_tolerant(&call->options))
    return (kiln_tolerance){.atol = call->options.atol, .rtol = call->options.rtol, .norm = INFINITY};

  const kiln_field *first = kiln_first_output(call->operation);
  int products = call->operation->products;
  double results = fmax(1, (double)kiln_tensor_elements(kiln_call_tensor(call, first)));
  double length = products ? kiln_call_flops(call) / (2 * results) : 0;
  double rounding = roundoff(dtype) + roundoff(reference_dtype);
  double noise = (16 + length / 4) * roundoff(KILN_FLOAT32);
  if (tier == KILN_TIER_TUNED) noise += operand_noise(call, output);

  /* A few results can all be small by chance, while their terms are not. Samples are made so that results are about 1,
   * or, after two products, an average of such values. */
  double usual = products == 2 && (output == first || output->like_first) ? 1 / sqrt(fmax(1, length)) : 1;
  if (call->operation->stepwise) noise = stepwise_noise(call), usual = 1;
  double largest = fmax(reference.largest, PEAK_TO_RMS * usual);
  double norm = rounding + 3 * noise * fmax(1, usual / reference.rms);
  return (kiln_tolerance){.atol = 3 * noise * largest, .rtol = 1.5 * rounding, .norm = norm};
}
