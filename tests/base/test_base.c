/* Rounding, views, hashing, threads and files. */
#define _XOPEN_SOURCE 700

#include "support/expect.h"

#include "base/file.h"
#include "base/map.h"
#include "base/system.h"
#include "base/tensor.h"
#include "base/text.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint16_t rounded(int dtype, double value) {
  uint16_t bits;
  kiln_store(&bits, dtype, 0, value);
  return bits;
}

static void halves_round_to_nearest_and_ties_to_even(void **state) {
  (void)state;
  for (int dtype = KILN_FLOAT16; dtype <= KILN_BFLOAT16; dtype++) {
    uint16_t infinity = rounded(dtype, INFINITY);
    assert_int_equal(infinity, dtype == KILN_FLOAT16 ? 0x7C00 : 0x7F80);
    for (uint16_t bits = 0, next = 1; next < infinity; bits++, next++) {
      double low = kiln_load(&bits, dtype, 0), middle = (low + kiln_load(&next, dtype, 0)) / 2;
      assert_int_equal(rounded(dtype, low), bits);
      assert_int_equal(rounded(dtype, -low), bits | 0x8000);
      assert_int_equal(rounded(dtype, nextafter(middle, 0)), bits);
      assert_int_equal(rounded(dtype, middle), bits % 2 ? next : bits);
      assert_int_equal(rounded(dtype, nextafter(middle, INFINITY)), next);
    }
    uint16_t one = rounded(dtype, 1), nan = rounded(dtype, NAN);
    assert_int_equal(one, dtype == KILN_FLOAT16 ? 0x3C00 : 0x3F80);
    assert_true(isnan(kiln_load(&nan, dtype, 0)));
    assert_int_equal(rounded(dtype, 1e300), infinity);
  }
}

static void views_keep_track_of_their_elements(void **state) {
  (void)state;
  static _Alignas(16) float data[2 * 3 * 8];
  kiln_tensor whole = kiln_tensor_view(data, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){2, 3, 8});
  kiln_tensor left = kiln_tensor_slice(whole, 2, 0, 4), right = kiln_tensor_slice(whole, 2, 4, 4);
  kiln_tensor turned = kiln_tensor_transpose(whole, 0, 1), split = kiln_tensor_split_axis(whole, 2, 2);
  int64_t pitch;
  assert_true(kiln_tensor_dense(&whole) && kiln_tensor_dense(&split));
  assert_false(kiln_tensor_dense(&left) || kiln_tensor_dense(&turned));
  assert_true(kiln_tensor_pitch(&right, 2, &pitch) && pitch == 8);
  assert_false(kiln_tensor_pitch(&turned, 2, &pitch));
  assert_int_equal(kiln_tensor_offset(&turned, 3, 2 * 8 + 8 + 5), 24 + 8 + 5);
  assert_string_equal(kiln_tensor_shape_text(&split).text, "2 x 3 x 2 x 4");

  assert_true(kiln_tensor_vectorizable(&right, 2));
  kiln_tensor shifted = kiln_tensor_slice(whole, 2, 1, 4);
  assert_false(kiln_tensor_vectorizable(&shifted, 2) || kiln_tensor_vectorizable(&whole, 1));
  assert_true(kiln_tensor_overlap(&whole, &right));
  assert_false(kiln_tensor_overlap(&left, &right));
}

static void a_map_keeps_every_entry_as_it_grows(void **state) {
  (void)state;
  static int values[1000];
  kiln_map map = {0};
  for (int i = 0; i < 1000; i++) {
    assert_null(kiln_map_get(&map, kiln_hash_bytes(&i, sizeof i)));
    assert_int_equal(kiln_map_put(&map, kiln_hash_bytes(&i, sizeof i), &values[i]), KILN_OK);
  }
  for (int i = 0; i < 1000; i++) assert_ptr_equal(kiln_map_get(&map, kiln_hash_bytes(&i, sizeof i)), &values[i]);
  free(map.slots);
}

static kiln_status add_index(void *total, int64_t index) {
  *(atomic_int_fast64_t *)total += index;
  return index == 5000 ? KILN_FAIL(KILN_UNSUPPORTED, "task 5000") : KILN_OK;
}

static void threads_do_each_task_once_and_pass_on_a_failure(void **state) {
  (void)state;
  atomic_int_fast64_t total = 0;
  assert_int_equal(kiln_parallel_for(5000, 8, add_index, &total), KILN_OK);
  assert_int_equal(total, 4999 * 5000 / 2);
  assert_int_equal(kiln_parallel_for(9000, 8, add_index, &total), KILN_UNSUPPORTED);
  assert_string_equal(kiln_last_error(), "task 5000");
}

static void files_are_written_whole_and_read_within_a_limit(void **state) {
  (void)state;
  char *folder = kiln_format("/tmp/kiln-files-%.9f", kiln_seconds()), *path = kiln_format("%s/file", folder), *data;
  const kiln_bytes parts[] = {{"one ", 4}, {"two", 3}};
  size_t size;
  assert_int_equal(kiln_file_write(path, parts, 2), KILN_IO_ERROR);
  assert_non_null(strstr(kiln_last_error(), path));
  assert_int_equal(kiln_folder_create(folder), KILN_OK);
  assert_int_equal(kiln_file_write(path, parts, 2), KILN_OK);
  assert_int_equal(kiln_file_write(folder, parts, 2), KILN_IO_ERROR);
  assert_int_equal(kiln_file_read(folder, 7, &data, &size), KILN_IO_ERROR);
  assert_int_equal(kiln_file_read(path, 6, &data, &size), KILN_INVALID);
  assert_int_equal(kiln_file_read(path, 7, &data, &size), KILN_OK);
  assert_string_equal(data, "one two");
  assert_int_equal(remove(path), 0);
  assert_int_equal(remove(folder), 0); /* so nothing was left aside */
  free(data), free(path), free(folder);
}

static void a_flag_that_says_no_is_off(void **state) {
  (void)state;
  static const char *const off[] = {"", "0", "false", "False", "NO", "off"}, *const on[] = {"1", "true", "yes"};
  for (size_t i = 0; i < sizeof off / sizeof *off; i++)
    assert_false(setenv("KILN_FLAG", off[i], 1) || kiln_environment_flag("KILN_FLAG"));
  for (size_t i = 0; i < sizeof on / sizeof *on; i++)
    assert_true(!setenv("KILN_FLAG", on[i], 1) && kiln_environment_flag("KILN_FLAG"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(halves_round_to_nearest_and_ties_to_even),
      cmocka_unit_test(views_keep_track_of_their_elements),
      cmocka_unit_test(a_map_keeps_every_entry_as_it_grows),
      cmocka_unit_test(threads_do_each_task_once_and_pass_on_a_failure),
      cmocka_unit_test(files_are_written_whole_and_read_within_a_limit),
      cmocka_unit_test(a_flag_that_says_no_is_off),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
