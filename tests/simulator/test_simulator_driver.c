/* The simulator's driver keeps the real one's rules. It poses here as two small Hopper GPUs. */
#define _POSIX_C_SOURCE 200809L

#include "base/system.h"
#include "device/memory.h"
#include "ptx/probe.h"

#include <stdlib.h>

enum { CAPTURE_GLOBAL = 0, SHARED_BYTES_POSED = 100000 };

static probe load_add(void) {
  return probe_load((kiln_kernel_spec){.file = "simulator/add.cu", .entry = "add", .threads = 32});
}

static int word_at(const void *memory) {
  int word = 0;
  probe_download(&word, memory, sizeof word);
  return word;
}

static void *new_stream(void) {
  void *stream = NULL;
  assert_ok(KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static void it_poses_as_asked(void **state) {
  (void)state;
  probe_require_simulator();
  const kiln_target *target = NULL;
  assert_int_equal(kiln_gpu_count(), 2);
  assert_ok(kiln_target_of_device(1, &target));
  assert_int_equal(target->sm_count, 6);
  assert_int_equal(target->shared_bytes, SHARED_BYTES_POSED);
  assert_refused(
      KILN_CUDA(cuKernelSetAttribute, CU_FUNCTION_MAX_DYNAMIC_SHARED, SHARED_BYTES_POSED + 1, load_add().kernel, 0),
      "too much shared memory");
}

static void memory_is_poisoned_bounded_and_limited(void **state) {
  (void)state;
  probe_require_simulator();
  void *memory = NULL;
  char bytes[8];
  assert_int_equal(word_at(probe_upload(NULL, 4)), -1);
  assert_ok(kiln_pool_allocate(NULL, 0, 4, NULL, &memory));
  assert_int_equal(word_at(memory), -1);
  assert_refused(KILN_CUDA(cuMemcpyAsync, bytes, memory, 5, NULL), "out of bounds");
  assert_refused(KILN_CUDA(cuMemsetD8Async, bytes, 0, 4, NULL), "is not device memory");
  probe add = load_add();
  kiln_pool_release(NULL, 0, memory, NULL);
  assert_refused(probe_launch(&add, 1, &(probe_params){.out = memory}, NULL), "is not device memory");
  assert_int_equal(kiln_allocate(0, 1ULL << 40, &memory), KILN_OUT_OF_MEMORY);
}

static void a_kernel_runs_where_its_memory_is(void **state) {
  (void)state;
  probe_require_simulator();
  probe add = load_add();
  probe_params params = {.out = probe_upload(NULL, 4)};
  void *stream = new_stream();
  kiln_visit visit;
  assert_ok(kiln_device_enter(1, &visit));
  assert_refused(probe_launch(&add, 1, &params, NULL), "memory on GPU 0 by a kernel on GPU 1");
  assert_refused(probe_launch(&add, 1, &params, stream), "on a stream of GPU 0");
  kiln_device_leave(visit);
  assert_ok(KILN_CUDA(cuStreamDestroy, stream));
}

static cu_graph capture_additions(const probe *add, void *word, int value, int count) {
  void *stream = new_stream();
  cu_graph graph = NULL;
  assert_ok(KILN_CUDA(cuStreamBeginCapture, stream, CAPTURE_GLOBAL));
  for (int i = 0; i < count; i++)
    assert_ok(probe_launch(add, 1, &(probe_params){.out = word, .values = {value + i}}, stream));
  assert_ok(KILN_CUDA(cuStreamEndCapture, stream, &graph));
  assert_ok(KILN_CUDA(cuStreamDestroy, stream));
  return graph;
}

static void graphs_copy_parameters_and_update(void **state) {
  (void)state;
  probe_require_simulator();
  probe add = load_add();
  void *word = probe_upload(&(int){0}, 4);
  cu_graph graphs[] = {capture_additions(&add, word, 1, 2), capture_additions(&add, word, 100, 2),
                       capture_additions(&add, word, 1, 3)};
  cu_graph_exec exec = NULL;
  cu_update_result update;
  assert_int_equal(word_at(word), 0);
  assert_ok(KILN_CUDA(cuGraphInstantiateWithFlags, &exec, graphs[0], 0));
  assert_ok(KILN_CUDA(cuGraphLaunch, exec, NULL));
  assert_int_equal(word_at(word), 1 + 2);
  assert_ok(KILN_CUDA(cuGraphExecUpdate, exec, graphs[1], &update));
  assert_refused(KILN_CUDA(cuGraphExecUpdate, exec, graphs[2], &update), "topology");
  for (int i = 0; i < 3; i++) assert_ok(KILN_CUDA(cuGraphDestroy, graphs[i]));
  assert_ok(KILN_CUDA(cuGraphLaunch, exec, NULL));
  assert_int_equal(word_at(word), 1 + 2 + 100 + 101);
  assert_ok(KILN_CUDA(cuGraphExecDestroy, exec));
}

static void a_graph_allocates_afresh_in_each_launch(void **state) {
  (void)state;
  probe_require_simulator();
  probe add = load_add();
  void *stream = new_stream(), *word = probe_upload(NULL, 4), *scratch = NULL;
  cu_graph graph = NULL;
  cu_graph_exec exec = NULL;
  assert_ok(KILN_CUDA(cuStreamBeginCapture, stream, CU_CAPTURE_RELAXED));
  assert_ok(kiln_pool_allocate(NULL, 0, 4, stream, &scratch));
  assert_ok(probe_launch(&add, 1, &(probe_params){.out = scratch, .values = {8}}, stream));
  assert_ok(KILN_CUDA(cuMemcpyAsync, word, scratch, 4, stream));
  kiln_pool_release(NULL, 0, scratch, stream);
  assert_ok(KILN_CUDA(cuStreamEndCapture, stream, &graph));
  assert_ok(KILN_CUDA(cuGraphInstantiateWithFlags, &exec, graph, 0));
  for (int launch = 0; launch < 2; launch++) {
    assert_ok(KILN_CUDA(cuGraphLaunch, exec, stream));
    assert_int_equal(word_at(word), -1 + 8);
  }
  assert_refused(probe_launch(&add, 1, &(probe_params){.out = scratch}, stream), "is not device memory");
  assert_ok(KILN_CUDA(cuGraphDestroy, graph));
  assert_ok(KILN_CUDA(cuGraphExecDestroy, exec));
  assert_ok(KILN_CUDA(cuStreamDestroy, stream));
}

static void a_capture_forbids_waiting_and_allocating(void **state) {
  (void)state;
  probe_require_simulator();
  void *stream = new_stream(), *memory = NULL;
  cu_graph graph = NULL;
  assert_refused(KILN_CUDA(cuStreamBeginCapture, NULL, CAPTURE_GLOBAL), "default stream");

  assert_ok(KILN_CUDA(cuStreamBeginCapture, stream, CAPTURE_GLOBAL));
  int mode = kiln_capture_relax();
  assert_ok(KILN_CUDA(cuMemAlloc, &memory, 4));
  assert_ok(KILN_CUDA(cuMemFree, memory));
  kiln_capture_restore(mode);
  assert_true(kiln_stream_capturing(stream));
  assert_refused(KILN_CUDA(cuMemAlloc, &memory, 4), "not relaxed");
  assert_refused(KILN_CUDA(cuStreamEndCapture, stream, &graph), "ruined");

  assert_ok(KILN_CUDA(cuStreamBeginCapture, stream, CU_CAPTURE_RELAXED));
  assert_refused(KILN_CUDA(cuStreamSynchronize, stream), "being captured");
  assert_refused(KILN_CUDA(cuStreamEndCapture, stream, &graph), "ruined");
  assert_ok(KILN_CUDA(cuStreamDestroy, stream));
}

static void events_keep_their_order(void **state) {
  (void)state;
  probe_require_simulator();
  cu_event events[2];
  float milliseconds = -1;
  for (int i = 0; i < 2; i++) assert_ok(KILN_CUDA(cuEventCreate, &events[i], 0));
  assert_ok(KILN_CUDA(cuEventRecord, events[0], NULL));
  assert_refused(KILN_CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]), "never recorded");
  assert_ok(KILN_CUDA(cuEventRecord, events[1], NULL));
  assert_ok(KILN_CUDA(cuEventSynchronize, events[1]));
  assert_ok(KILN_CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]));
  assert_true(milliseconds >= 0);
  for (int i = 0; i < 2; i++) assert_ok(KILN_CUDA(cuEventDestroy, events[i]));
}

static kiln_status encode(char *data, uint64_t rows, uint64_t pitch, uint32_t box_columns, uint32_t box_rows) {
  tensor_map map;
  return KILN_CUDA(cuTensorMapEncodeTiled, &map, CU_MAP_FLOAT32, 2, data, (uint64_t[]){64, rows}, &pitch,
                   (uint32_t[]){box_columns, box_rows}, (uint32_t[]){1, 1}, 0, CU_SWIZZLE_128, 0, 0);
}

static void illegal_tensor_maps_are_refused(void **state) {
  (void)state;
  probe_require_simulator();
  char *data = probe_upload(NULL, 4096);
  assert_ok(encode(data, 8, 256, 32, 8));
  assert_refused(encode(data + 8, 8, 256, 32, 8), "illegal tensor map: the address");
  assert_refused(encode(data, 0, 256, 32, 8), "illegal tensor map: dimension 1 is 0");
  assert_refused(encode(data, 8, 260, 32, 8), "illegal tensor map: a stride of 260");
  assert_refused(encode(data, 8, 256, 64, 8), "illegal tensor map: the box is 256 bytes wide");
  assert_refused(encode(data, 8, 256, 32, 257), "illegal tensor map: box dimension 1 is 257");
}

typedef struct {
  probe add;
  probe_params params;
} addition;

static kiln_status add_from_a_thread(void *data, int64_t index) {
  const addition *job = data;
  kiln_visit visit;
  (void)index;
  KILN_TRY(kiln_device_enter(0, &visit));
  kiln_status status = probe_launch(&job->add, 1, &job->params, NULL);
  kiln_device_leave(visit);
  return status;
}

static void threads_launch_at_once(void **state) {
  (void)state;
  probe_require_simulator();
  addition job = {load_add(), {.out = probe_upload(&(int){0}, 4), .values = {1}}};
  assert_ok(kiln_parallel_for(2000, 4, add_from_a_thread, &job));
  assert_int_equal(word_at(job.params.out), 2000);
}

int main(void) {
  setenv("KILN_SIMULATOR_GPU", "sm_90,6,100000", 1);
  setenv("KILN_SIMULATOR_GPUS", "2", 1);
  const struct CMUnitTest tests[] = {
      PROBE_TEST(it_poses_as_asked),
      PROBE_TEST(memory_is_poisoned_bounded_and_limited),
      PROBE_TEST(a_kernel_runs_where_its_memory_is),
      PROBE_TEST(graphs_copy_parameters_and_update),
      PROBE_TEST(a_graph_allocates_afresh_in_each_launch),
      PROBE_TEST(a_capture_forbids_waiting_and_allocating),
      PROBE_TEST(events_keep_their_order),
      PROBE_TEST(illegal_tensor_maps_are_refused),
      PROBE_TEST(threads_launch_at_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
