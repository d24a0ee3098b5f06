/* How the timer works, and never how long anything takes. */
#include "support/expect.h"

#include "device/driver.h"
#include "measure/timer.h"

enum { SETS = 5 };

typedef struct {
  int calls[SETS];
  int turns;   /* times that it was called after the other */
  int outside; /* calls that no graph captured */
  char *marks; /* on the GPU: a byte for each set */
} recorder;

static const recorder *previous;

static kiln_status record(void *data, int set, void *stream) {
  recorder *r = data;
  r->calls[set]++;
  r->turns += previous != r;
  previous = r;
  if (!r->marks) return KILN_OK;
  r->outside += !kiln_stream_capturing(stream);
  return KILN_CUDA(cuMemsetD8Async, r->marks + set, (unsigned char)(1 + set), 1, stream);
}

static kiln_status refuse(void *data, int set, void *stream) {
  (void)data, (void)set, (void)stream;
  return KILN_FAIL(KILN_STALE, "refused");
}

static void contenders_take_turns_and_rotate_through_the_sets(void **state) {
  (void)state;
  recorder recorders[2] = {0};
  kiln_contender contenders[] = {{.enqueue = record, .data = recorders}, {.enqueue = record, .data = recorders + 1}};
  assert_ok(kiln_time((kiln_timer){.device = KILN_CPU, .sets = SETS, .budget = 0.05}, contenders, 2));
  for (int i = 0; i < 2; i++) {
    assert_true(contenders[i].seconds.count >= 3 && contenders[i].seconds.median > 0);
    assert_true(recorders[i].turns >= 3);
    const int *calls = recorders[i].calls;
    assert_in_range(calls[0] - calls[1], 1, 2); /* the first call is repeated if the host was held up in it */
    for (int set = 2; set < SETS; set++) assert_int_equal(calls[set], calls[1]);
  }
}

/* So no delay on the host, however long, can reach the figure. */
static void on_a_gpu_the_host_only_records(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  void *marks = NULL;
  assert_ok(kiln_allocate(0, SETS, &marks));
  recorder r = {.marks = marks};
  kiln_contender contender = {.enqueue = record, .data = &r};
  assert_ok(kiln_time((kiln_timer){.device = 0, .sets = SETS, .budget = 0.05}, &contender, 1));
  assert_int_equal(r.outside, 0);
  assert_true(contender.seconds.count >= 3 && contender.seconds.median > 0);

  char written[SETS];
  assert_ok(kiln_copy(written, KILN_CPU, marks, 0, SETS, NULL));
  assert_memory_equal(written, "\1\2\3\4\5", SETS);
  kiln_free(0, marks);
}

static void a_failure_is_passed_on(void **state) {
  (void)state;
  for (int device = KILN_CPU; device < 1 && device < kiln_gpu_count(); device++) {
    kiln_contender contender = {.enqueue = refuse};
    assert_int_equal(kiln_time((kiln_timer){.device = device, .sets = 1}, &contender, 1), KILN_STALE);
    assert_string_equal(kiln_last_error(), "refused");
  }
}

static void sets_cover_the_cache_where_they_can(void **state) {
  (void)state;
  const kiln_target gpu = {.arch = 90, .l2_bytes = 50000000, .memory_bytes = 80000000000};
  assert_int_equal(kiln_timer_sets(&gpu, 1e9, 1e9), 1);
  assert_int_equal(kiln_timer_sets(&gpu, 1e7, 1e7), 20);
  assert_true(kiln_timer_cold(&gpu, 1e7, 20));
  assert_int_equal(kiln_timer_sets(&gpu, 1e7, 1e10), 2);
  assert_false(kiln_timer_cold(&gpu, 1e7, 2));
  assert_false(kiln_timer_cold(&gpu, 100, kiln_timer_sets(&gpu, 100, 100)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(contenders_take_turns_and_rotate_through_the_sets),
      cmocka_unit_test(on_a_gpu_the_host_only_records),
      cmocka_unit_test(a_failure_is_passed_on),
      cmocka_unit_test(sets_cover_the_cache_where_they_can),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
