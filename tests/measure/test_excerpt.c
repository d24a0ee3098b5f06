/* Excerpts: the elements that stand for a tensor too large to compare whole. */
#include "support/expect.h"

#include "measure/excerpt.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 300, COLUMNS = 70, ELEMENTS = ROWS * COLUMNS };

/* Each element holds its own offset. */
static kiln_tensor numbered(int device) {
  static int32_t numbers[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) numbers[i] = i;
  void *data = NULL;
  assert_ok(kiln_allocate(device, sizeof numbers, &data));
  assert_ok(kiln_copy(data, device, numbers, KILN_CPU, sizeof numbers, NULL));
  return kiln_tensor_view(data, KILN_INT32, device, 2, (int64_t[]){ROWS, COLUMNS});
}

static void expect_excerpt(kiln_tensor tensor, int64_t limit) {
  kiln_excerpt excerpt;
  double *values = NULL;
  kiln_excerpt_choose(&excerpt, &tensor, limit);
  assert_ok(kiln_excerpt_read(&excerpt, &tensor, &values));
  assert_in_range(excerpt.count, limit / 2, limit);
  assert_true(values[0] == 0 && values[excerpt.count - 1] == ELEMENTS - 1);
  for (int64_t i = 0; i < excerpt.count; i++) {
    int row = (int)values[i] / COLUMNS, column = (int)values[i] % COLUMNS;
    bool transposed = tensor.strides[0] == 1;
    char position[32];
    snprintf(position, sizeof position, "[%d, %d]", transposed ? column : row, transposed ? row : column);
    assert_string_equal(kiln_excerpt_position(&excerpt, i).text, position);
  }
  free(values);
}

static void expect_excerpts(int device) {
  kiln_tensor tensor = numbered(device);
  const int64_t limits[] = {ELEMENTS, ELEMENTS / 2, 10 * KILN_EXCERPT_PIECES};
  for (int i = 0; i < 3; i++) {
    expect_excerpt(tensor, limits[i]);
    expect_excerpt(kiln_tensor_transpose(tensor, 0, 1), limits[i]);
  }
  kiln_free(device, tensor.data);
}

static void excerpts_hold_both_ends_and_know_their_positions(void **state) {
  (void)state;
  expect_excerpts(KILN_CPU);
}

static void so_do_those_from_a_gpu(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  expect_excerpts(0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(excerpts_hold_both_ends_and_know_their_positions),
      cmocka_unit_test(so_do_those_from_a_gpu),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
