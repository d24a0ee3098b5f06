/* Living in someone else's process: their threads, devices, streams and graph captures. */
#include "ops/fixture.h"

#include "device/graph.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { CAPTURE_GLOBAL = 0 }; /* the strictest mode, and PyTorch's default */

/* With rounding allowed, this needs scratch memory on a GPU that has a tuned family. */
static kiln_sample *product(int rows, double a) {
  kiln_sample *sample = sample_of("gemm M=%d N=64 K=64 dtype=fp32", rows);
  sample->call.options.precision = KILN_PRECISION_FP16;
  SET(tensor_of(sample, "a"), a);
  SET(tensor_of(sample, "b"), 1);
  return sample;
}

static void *new_stream(void) {
  void *stream = NULL;
  assert_ok(KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static cu_graph_exec capture(kiln_sample *sample, void *stream) {
  cu_graph graph = NULL;
  cu_graph_exec exec = NULL;
  sample->call.options.stream = stream;
  assert_ok(kiln_synchronize(device, NULL));
  assert_ok(KILN_CUDA(cuStreamBeginCapture, stream, CAPTURE_GLOBAL));
  assert_ok(kiln_run(context, &sample->call.args.header, &sample->call.options));
  assert_ok(KILN_CUDA(cuStreamEndCapture, stream, &graph));
  assert_ok(KILN_CUDA(cuGraphInstantiateWithFlags, &exec, graph, 0));
  assert_ok(KILN_CUDA(cuGraphDestroy, graph));
  return exec;
}

static void replay(cu_graph_exec exec, void *stream) {
  assert_ok(KILN_CUDA(cuGraphLaunch, exec, stream));
  assert_ok(kiln_synchronize(device, stream));
}

static void finish(cu_graph_exec exec, void *stream) {
  assert_ok(KILN_CUDA(cuGraphExecDestroy, exec));
  assert_ok(KILN_CUDA(cuStreamDestroy, stream));
}

static void a_first_call_can_be_captured(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  kiln_visit visit;
  assert_ok(kiln_device_enter(device, &visit));
  void *stream = new_stream();
  cu_graph_exec exec = capture(sample, stream);
  EXPECT(tensor_of(sample, "out"), 0, NAN);
  replay(exec, stream);
  EXPECT(tensor_of(sample, "out"), 0, 64);
  finish(exec, stream);
  kiln_device_leave(visit);
}

static void a_replay_follows_new_inputs_after_warming_up_on_another_stream(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  run(sample);
  kiln_visit visit;
  assert_ok(kiln_device_enter(device, &visit));
  void *stream = new_stream();
  cu_graph_exec exec = capture(sample, stream);
  for (int value = 2; value < 4; value++) {
    SET(tensor_of(sample, "a"), value);
    replay(exec, stream);
    EXPECT(tensor_of(sample, "out"), 0, 64 * value);
  }
  finish(exec, stream);
  kiln_device_leave(visit);
}

typedef struct {
  int direct, captured;
} enqueues;

static kiln_status count_enqueue(void *data, void *stream) {
  enqueues *count = data;
  ++*(kiln_stream_capturing(stream) ? &count->captured : &count->direct);
  return KILN_OK;
}

static void only_a_recent_key_that_comes_again_gets_a_graph(void **state) {
  (void)state;
  kiln_visit visit;
  kiln_graphs graphs;
  enqueues count = {0};
  assert_ok(kiln_device_enter(device, &visit));
  kiln_graphs_init(&graphs);
  for (int i = 0; i < 3; i++) assert_ok(kiln_graphs_launch(&graphs, (kiln_hash){1, 0}, count_enqueue, &count, NULL));
  assert_int_equal(count.direct, 1);
  assert_int_equal(count.captured, 1);

  for (uint64_t key = 1 + KILN_RECENT_GRAPHS; key > 0; key--)
    assert_ok(kiln_graphs_launch(&graphs, (kiln_hash){key, 0}, count_enqueue, &count, NULL));
  assert_int_equal(count.direct, 2 + KILN_RECENT_GRAPHS);
  assert_int_equal(count.captured, 1);
  kiln_graphs_clear(&graphs);
  kiln_device_leave(visit);
}

static void captured_scratch_memory_is_neither_freed_nor_shared(void **state) {
  (void)state;
  kiln_sample *samples[] = {product(8, 1), product(8, 2)};
  kiln_visit visit;
  assert_ok(kiln_device_enter(device, &visit));
  void *streams[] = {new_stream(), new_stream()};
  cu_graph_exec graphs[] = {capture(samples[0], streams[0]), capture(samples[1], streams[1])};
  kiln_sample *larger = product(300, 5);
  run(larger);
  for (int round = 0; round < 4; round++)
    for (int i = 0; i < 2; i++) assert_ok(KILN_CUDA(cuGraphLaunch, graphs[i], streams[i]));
  for (int i = 0; i < 2; i++) {
    assert_ok(kiln_synchronize(device, streams[i]));
    EXPECT(tensor_of(samples[i], "out"), 0, 64 * (i + 1));
    finish(graphs[i], streams[i]);
  }
  EXPECT(tensor_of(larger, "out"), 0, 320);
  kiln_device_leave(visit);
}

static kiln_status enqueue_sample(void *user, void *stream) {
  kiln_sample *sample = user;
  sample->call.options.stream = stream;
  return kiln_run(context, &sample->call.args.header, &sample->call.options);
}

static void a_graph_runs_only_when_launched_and_follows_new_inputs(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  kiln_graph *graph = NULL;
  assert_ok(kiln_graph_create(device, enqueue_sample, sample, &graph));
  EXPECT(tensor_of(sample, "out"), 0, NAN);
  for (int value = 2; value < 4; value++) {
    SET(tensor_of(sample, "a"), value);
    assert_ok(kiln_graph_launch(graph, NULL));
    EXPECT(tensor_of(sample, "out"), 0, 64 * value);
  }
  kiln_graph_destroy(graph);
}

static void a_failed_capture_gives_its_cause_and_no_graph(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  kiln_graph *graph = NULL;
  tensor_of(sample, "a")->data = NULL;
  assert_fails(kiln_graph_create(device, enqueue_sample, sample, &graph), KILN_INVALID, "a's data is NULL");
  assert_int_equal(kiln_graph_launch(graph, NULL), KILN_INVALID);
  assert_int_not_equal(kiln_graph_create(99, enqueue_sample, sample, &graph), KILN_OK);
  kiln_graph_destroy(graph);
}

/* Gives the sample back if all went well, and the thread is left with no CUDA context, as it began. */
static void *run_in_thread(void *data) {
  kiln_sample *sample = data;
  int current = 0;
  kiln_status status = kiln_run(context, &sample->call.args.header, &sample->call.options);
  return status == KILN_OK && kiln_driver.cuCtxGetDevice(&current) != 0 ? sample : NULL;
}

static void a_new_thread_can_make_the_first_call(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  pthread_t thread;
  void *result = NULL;
  assert_int_equal(pthread_create(&thread, NULL, run_in_thread, sample), 0);
  assert_int_equal(pthread_join(thread, &result), 0);
  assert_ptr_equal(result, sample);
  EXPECT(tensor_of(sample, "out"), 0, 64);
}

static void tensors_may_be_on_a_gpu_that_is_not_current(void **state) {
  (void)state;
  if (kiln_gpu_count() < 2) skip();
  kiln_sample *near = product(8, 1);
  device = 1;
  kiln_sample *far = product(8, 2);
  kiln_visit visit;
  assert_ok(kiln_device_enter(0, &visit));
  run(near);
  run(far);
  int current = -1;
  assert_ok(KILN_CUDA(cuCtxGetDevice, &current));
  assert_int_equal(current, 0);
  kiln_device_leave(visit);
  EXPECT(tensor_of(near, "out"), 0, 64);
  EXPECT(tensor_of(far, "out"), 0, 128);

  *tensor_of(near, "b") = *tensor_of(far, "b");
  assert_fails(kiln_run(context, &near->call.args.header, NULL), KILN_INVALID, "b is on device 1");
}

static void the_cpu_and_a_gpu_do_not_mix(void **state) {
  (void)state;
  kiln_sample *sample = product(8, 1);
  device = KILN_CPU;
  *tensor_of(sample, "out") = *tensor_of(product(8, 1), "out");
  assert_fails(kiln_run(context, &sample->call.args.header, NULL), KILN_INVALID, "out is on device -1");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_A_GPU(a_first_call_can_be_captured),
      ON_A_GPU(a_replay_follows_new_inputs_after_warming_up_on_another_stream),
      ON_A_GPU(only_a_recent_key_that_comes_again_gets_a_graph),
      ON_A_GPU(captured_scratch_memory_is_neither_freed_nor_shared),
      ON_THE_CPU(a_graph_runs_only_when_launched_and_follows_new_inputs),
      ON_A_GPU(a_graph_runs_only_when_launched_and_follows_new_inputs),
      ON_A_GPU(a_failed_capture_gives_its_cause_and_no_graph),
      ON_A_GPU(a_new_thread_can_make_the_first_call),
      ON_A_GPU(tensors_may_be_on_a_gpu_that_is_not_current),
      ON_A_GPU(the_cpu_and_a_gpu_do_not_mix),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
