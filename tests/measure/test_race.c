/* How a race works. Where times matter, the driver's table is given a script in place of a clock. */
#define _POSIX_C_SOURCE 200809L

#include "support/expect.h"

#include "base/system.h"
#include "dispatch/context.h"
#include "measure/gate.h"
#include "measure/gate_params.cuh"
#include "measure/race.h"
#include "measure/roofline.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 6, EVENT_MICROSECONDS = 3 };

/* A GPU on which nothing runs: each launch adds to its time. */
static struct {
  kiln_driver_table real;
  double microseconds, held_until;
  int flushes, resets, slow_readings;
  bool stray_work;
  struct {
    cu_event event;
    double microseconds;
  } marks[4 * KILN_GATE_CALLS];
} gpu;

static double *mark_of(cu_event event) {
  int i = 0;
  while (gpu.marks[i].event && gpu.marks[i].event != event) i++;
  gpu.marks[i].event = event;
  return &gpu.marks[i].microseconds;
}

static cu_result record_event(cu_event event, void *stream) {
  (void)stream;
  *mark_of(event) = gpu.microseconds += EVENT_MICROSECONDS;
  return 0;
}

static cu_result elapsed_time(float *milliseconds, cu_event start, cu_event end) {
  *milliseconds = (float)((*mark_of(end) - *mark_of(start)) * 1e-3);
  return 0;
}

static int recorded_launches;

static cu_result launch(const cu_launch_config *config, cu_kernel kernel, void **parameters, void **extra) {
  (void)kernel, (void)extra;
  const gate_params *params = parameters[0];
  if (kiln_stream_capturing(config->stream)) recorded_launches++;
  gpu.flushes += params->sectors > 0;
  gpu.microseconds += params->sectors ? 40 : 1;
  if (params->nanoseconds) gpu.held_until = kiln_seconds() + 1e-9 * (double)params->nanoseconds;
  return 0;
}

static cu_result begin_capture(void *stream, int mode) {
  recorded_launches = 0;
  return gpu.real.cuStreamBeginCapture(stream, mode);
}

static cu_result launch_graph(cu_graph_exec exec, void *stream) {
  (void)exec, (void)stream;
  gpu.microseconds += recorded_launches;
  return 0;
}

static cu_result read_clock(void *to, const void *from, size_t bytes, void *stream) {
  (void)from, (void)bytes, (void)stream;
  *(clock_reading *)to = (clock_reading){gpu.slow_readings ? 1000 : 2000, 1000};
  gpu.slow_readings -= gpu.slow_readings > 0;
  return 0;
}

static cu_result await_every_stream(void) {
  if (gpu.stray_work) nanosleep(&(struct timespec){0, 1000000}, NULL);
  gpu.stray_work = false;
  return 0;
}

static cu_result reset_persisting(void) { return gpu.resets++, 0; }

typedef struct {
  double microseconds; /* on the GPU */
  long host_nanoseconds;
  bool waits, strays;
  int fails_after, calls;
} actor;

static kiln_status act(void *data) {
  actor *a = data;
  if (++a->calls == a->fails_after) return KILN_FAIL(KILN_INVALID, "it gave up");
  if (a->host_nanoseconds) nanosleep(&(struct timespec){0, a->host_nanoseconds}, NULL);
  while (a->waits && kiln_seconds() < gpu.held_until) nanosleep(&(struct timespec){0, 10000}, NULL);
  gpu.stray_work |= a->strays;
  gpu.microseconds += a->microseconds * (gpu.slow_readings ? 2 : 1);
  return KILN_OK;
}

static kiln_context *context;
static double seconds[4][SAMPLES];
static kiln_runner runners[4];

static kiln_status run(kiln_race race, actor *actors, int count) {
  for (int i = 0; i < count; i++) runners[i] = (kiln_runner){.call = act, .data = &actors[i], .seconds = seconds[i]};
  race.kernels = context->kernels, race.samples = SAMPLES;
  return kiln_race_run(&race, runners, count);
}

static int create_context(void **state) {
  (void)state;
  return setenv("KILN_NVML_LIBRARY", NVML_STAND_IN, 1) || kiln_context_create(NULL, &context) != KILN_OK;
}

static int destroy_context(void **state) {
  (void)state;
  kiln_context_destroy(context);
  return 0;
}

static int script_the_gpu(void **state) {
  (void)state;
  kiln_gpu_count();
  memset(&gpu, 0, sizeof gpu);
  gpu.real = kiln_driver;
  kiln_driver.cuEventRecord = record_event, kiln_driver.cuEventElapsedTime = elapsed_time;
  kiln_driver.cuLaunchKernelEx = launch, kiln_driver.cuGraphLaunch = launch_graph;
  kiln_driver.cuStreamBeginCapture = begin_capture, kiln_driver.cuMemcpyAsync = read_clock;
  kiln_driver.cuCtxResetPersistingL2Cache = reset_persisting, kiln_driver.cuCtxSynchronize = await_every_stream;
  return 0;
}

static int restore_the_gpu(void **state) {
  (void)state;
  kiln_driver = gpu.real;
  return 0;
}

static void assert_microseconds(int runner, double expected) {
  assert_string_equal(runners[runner].error, "");
  for (int i = 0; i < SAMPLES; i++) assert_float_equal(seconds[runner][i] * 1e6, expected, 0.02);
}

static void neither_events_nor_the_host_nor_a_flush_are_counted(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  for (int cold = 0; cold < 2; cold++) {
    actor actors[] = {{.microseconds = 2}, {.microseconds = 2, .host_nanoseconds = 50000}, {.strays = true}};
    memset(gpu.marks, 0, sizeof gpu.marks);
    assert_ok(run((kiln_race){.cold = cold}, actors, 3));
    assert_microseconds(0, 2);
    assert_microseconds(1, 2);
    assert_true(runners[1].host_seconds >= 50e-6 && runners[1].hertz == 2e9);
    assert_true(!runners[0].idle && runners[2].idle && gpu.resets >= 3 * SAMPLES);
    assert_true(!runners[0].strays && runners[2].strays);
    assert_true(cold ? gpu.flushes >= 3 * SAMPLES : gpu.flushes == 0);
  }
}

static kiln_status throttle_in_round_2(void *data, int rounds) {
  (void)data;
  if (rounds == 2) gpu.slow_readings = 2;
  return KILN_OK;
}

static void throttled_samples_are_taken_again(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  actor steady = {.microseconds = 100};
  assert_ok(run((kiln_race){.progress = throttle_in_round_2, .warm_up_calls = 500}, &steady, 1));
  assert_microseconds(0, 100);
  assert_true(runners[0].dropped >= 2 && steady.calls > 500);
}

static void one_that_waits_is_timed_and_one_that_fails_drops_out(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  actor actors[] = {{.microseconds = 5, .waits = true}, {.microseconds = 5, .fails_after = 9}, {.microseconds = 7}};
  assert_ok(run((kiln_race){.utilization = true}, actors, 3));
  assert_microseconds(0, 5);
  assert_microseconds(2, 7);
  assert_true(runners[0].waits && !runners[2].waits);
  assert_string_equal(runners[1].error, "it gave up");
  assert_int_equal(actors[1].calls, 9);
  assert_true(runners[2].utilization.samples == 4 && runners[2].utilization.peak == 80);
  assert_float_equal(runners[2].utilization.mean, 70, 1e-4);
}

static void the_gates_kernel_waits_and_reads_the_clock(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  kiln_visit visit;
  kiln_gate gate;
  kiln_passage passage;
  assert_ok(kiln_device_enter(0, &visit));
  assert_ok(kiln_gate_open(&gate, context->kernels, 0, NULL, true));
  kiln_burst burst = {.call = kiln_gate_empty_call, .data = &gate, .calls = 1, .hold = 1e-3};
  assert_ok(kiln_gate_time(&gate, &burst, &passage));
  assert_true(passage.hertz > 1e8 && passage.hertz < 4e9 && passage.seconds > 0);
  kiln_gate_close(&gate);
  kiln_device_leave(visit);
}

static kiln_status stop_in_round_1(void *data, int rounds) {
  (void)data;
  return rounds == 1 ? KILN_FAIL(KILN_STALE, "stopped") : KILN_OK;
}

static void a_race_on_the_cpu_uses_the_hosts_clock(void **state) {
  (void)state;
  actor actors[] = {{.host_nanoseconds = 200000}, {.fails_after = 1}};
  assert_ok(run((kiln_race){.device = KILN_CPU}, actors, 2));
  for (int i = 0; i < SAMPLES; i++) assert_true(seconds[0][i] >= 200e-6);
  assert_string_equal(runners[1].error, "it gave up");
  assert_int_equal(run((kiln_race){.device = KILN_CPU, .progress = stop_in_round_1}, actors, 1), KILN_STALE);
  assert_int_equal(run((kiln_race){.device = KILN_CPU, .cold = true}, actors, 1), KILN_INVALID);
}

static void the_roofline_is_the_slower_of_two_limits(void **state) {
  (void)state;
  const kiln_peaks peaks = {.bytes_per_second = 1e3, .flops_per_second = 1e6, .l2_bytes = 1e3};
  assert_float_equal(kiln_roofline_seconds(peaks, 1e6, 3e3, 2), 3, 1e-6);
  assert_float_equal(kiln_roofline_seconds(peaks, 2e6, 3e3, 4), 4, 1e-6);
  assert_true(kiln_impossible_seconds(peaks, 0, 2e3) == 0 && kiln_impossible_seconds(peaks, 0, 1e4) < 8);
  assert_true(kiln_impossible_seconds(peaks, 2e6, 0) > 0.5 && kiln_impossible_seconds(peaks, 2e6, 0) < 1);
  assert_true(kiln_roofline_seconds((kiln_peaks){0}, 1, 1, 2) == 0);
}

#define SCRIPTED(test) cmocka_unit_test_setup_teardown(test, script_the_gpu, restore_the_gpu)

int main(void) {
  const struct CMUnitTest tests[] = {
      SCRIPTED(neither_events_nor_the_host_nor_a_flush_are_counted),
      SCRIPTED(throttled_samples_are_taken_again),
      SCRIPTED(one_that_waits_is_timed_and_one_that_fails_drops_out),
      cmocka_unit_test(the_gates_kernel_waits_and_reads_the_clock),
      cmocka_unit_test(a_race_on_the_cpu_uses_the_hosts_clock),
      cmocka_unit_test(the_roofline_is_the_slower_of_two_limits),
  };
  return cmocka_run_group_tests(tests, create_context, destroy_context);
}
