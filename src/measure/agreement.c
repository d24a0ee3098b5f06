#include "measure/agreement.h"

#include "base/integer.h"
#include "base/system.h"
#include "measure/compare.h"

#include <math.h>

enum { PARTS = 64, CHUNK = 1024, OPERATIONS_PER_ELEMENT = 20 };

typedef struct {
  kiln_elements found, expected;
  int64_t count;
  kiln_tolerance tolerance;
  kiln_agreement parts[PARTS];
} comparison;

static double element(kiln_elements elements, int64_t index) {
  return elements.dtype ? kiln_load(elements.data, elements.dtype, index) : ((const double *)elements.data)[index];
}

static void merge(kiln_agreement *total, kiln_agreement part) {
  total->wrong += part.wrong;
  total->largest = fmax(total->largest, part.largest);
  total->largest_ratio = fmax(total->largest_ratio, part.largest_ratio);
}

static kiln_agreement compare_chunk(const comparison *c, int64_t first, int count) {
  bool wide = c->found.dtype == KILN_INT64 && c->expected.dtype == KILN_INT64;
  const int64_t *found_words = c->found.data, *expected_words = c->expected.data;
  double found[CHUNK], expected[CHUNK];
  for (int i = 0; i < count; i++) {
    found[i] = element(c->found, first + i), expected[i] = element(c->expected, first + i);
    if (isnan(expected[i])) found[i] = 0;
    /* Large integers that differ can round to the same double. */
    if (wide && found[i] == expected[i] && found_words[first + i] != expected_words[first + i])
      found[i] = nextafter(found[i], INFINITY);
  }
  kiln_comparison result = kiln_compare(found, expected, count, c->tolerance);
  return (kiln_agreement){result.wrong, result.largest, result.largest_ratio};
}

static kiln_status compare_part(void *data, int64_t part) {
  comparison *c = data;
  int64_t length = kiln_ceil_div(c->count, PARTS), end = kiln_min((part + 1) * length, c->count);
  for (int64_t first = part * length; first < end; first += CHUNK)
    merge(&c->parts[part], compare_chunk(c, first, (int)kiln_min(CHUNK, end - first)));
  return KILN_OK;
}

kiln_agreement kiln_agreement_of(kiln_elements found, kiln_elements expected, int64_t count, double atol, double rtol) {
  bool exact = kiln_dtype_in(expected.dtype, KILN_INDICES | KILN_DTYPE_BIT(KILN_BOOL));
  comparison c = {found, expected, count, {.atol = exact ? 0 : atol, .rtol = exact ? 0 : rtol, .summed = true}};
  kiln_parallel_for(PARTS, kiln_threads_for(OPERATIONS_PER_ELEMENT * (double)count), compare_part, &c);
  kiln_agreement total = {0};
  for (int part = 0; part < PARTS; part++) merge(&total, c.parts[part]);
  return total;
}
