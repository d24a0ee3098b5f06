/* The simulator catches faults that are planted in kernels. Some would hang a GPU, so this runs on nothing else. */
#define _POSIX_C_SOURCE 200809L

#include "base/integer.h"
#include "device/tensor_map.h"
#include "ptx/probe.h"

#include <stdio.h>
#include <string.h>

/* ---- Faults in a pipeline ---- */

enum { BLOCKS = 4, N = 64, M = BLOCKS * 2 * 64, K = 3 * 64, LAUNCHES = 16 };

static void *map_matrix(tensor_map *map, const float *values, int rows, int columns, int box_rows) {
  void *memory = probe_upload_as(KILN_BFLOAT16, values, rows * columns);
  kiln_tensor tensor = kiln_tensor_view(memory, KILN_BFLOAT16, 0, 3, (int64_t[]){1, rows, columns});
  assert_ok(kiln_tensor_map_encode(map, &tensor, (kiln_box){box_rows, 64}));
  return memory;
}

/* What first goes wrong in a number of launches, each with its own schedule; NULL if nothing does. */
static const char *first_symptom(const char *planted) {
  static float a[M * K], b[N * K], expected[M * N], out[M * N];
  probe_require_simulator();
  probe_fill(a, M * K, 1);
  probe_fill(b, N * K, 2);
  for (int i = 0; i < M * N; i++) {
    float sum = 0;
    u16 rounded = 0;
    for (int k = 0; k < K; k++) sum += a[i / N * K + k] * b[i % N * K + k];
    kiln_store(&rounded, KILN_BFLOAT16, 0, sum);
    expected[i] = (float)kiln_load(&rounded, KILN_BFLOAT16, 0);
  }
  probe_params params = {0};
  map_matrix(&params.maps[0], a, M, K, 64);
  map_matrix(&params.maps[1], b, N, K, 64);
  void *result = map_matrix(&params.maps[2], a, M, N, 16);
  probe kernel = probe_load((kiln_kernel_spec){.file = "simulator/pipeline.cu",
                                               .entry = "pipeline",
                                               .threads = 256,
                                               .shared_bytes = 5 * 8192 + 32,
                                               .defines = {{planted, 1}}});
  for (int launch = 0; launch < LAUNCHES; launch++) {
    if (probe_launch(&kernel, BLOCKS, &params, NULL) != KILN_OK) return kiln_last_error();
    probe_download_as(out, KILN_BFLOAT16, result, M * N);
    for (int i = 0; i < M * N; i++)
      if (out[i] != expected[i]) return "a wrong result";
  }
  return NULL;
}

/* A race can show in more than one way, so `symptoms` may list several, with | between them. */
static void assert_caught(const char *planted, const char *symptoms) {
  const char *seen = first_symptom(planted);
  char list[256], *rest = NULL;
  snprintf(list, sizeof list, "%s", symptoms);
  for (char *symptom = strtok_r(list, "|", &rest); seen && symptom; symptom = strtok_r(NULL, "|", &rest))
    if (strstr(seen, symptom)) return;
  fail_msg("%s gave: %s", planted, seen ? seen : "no symptom");
}

static void a_sound_pipeline_passes(void **state) {
  (void)state;
  const char *seen = first_symptom(NULL);
  if (seen) fail_msg("%s", seen);
}

static void a_dropped_barrier_wait(void **state) {
  (void)state;
  assert_caught("DROPPED_WAIT", "a copy is still filling|is still reading|deadlock|a wrong result");
}

static void a_wrong_parity(void **state) {
  (void)state;
  assert_caught("WRONG_PARITY", "a copy is still filling|is still reading|deadlock");
}

static void a_wrong_swizzle(void **state) {
  (void)state;
  assert_caught("WRONG_SWIZZLE", "wrong swizzle: wgmma reads with 64 bytes what TMA loaded with 128");
}

static void an_accumulator_read_before_its_wait(void **state) {
  (void)state;
  assert_caught("EARLY_READ", "an accumulator is read before wgmma_wait()");
}

static void a_stage_released_too_early(void **state) {
  (void)state;
  assert_caught("EARLY_RELEASE", "TMA load overwrites shared offset");
}

static void a_dropped_proxy_fence(void **state) {
  (void)state;
  assert_caught("DROPPED_FENCE", "has not called async_proxy_fence()");
}

static void a_buffer_reused_before_its_store_ends(void **state) {
  (void)state;
  assert_caught("DROPPED_STORE_WAIT", "store_matrices() overwrites shared offset");
}

static void an_exit_before_a_store_ends(void **state) {
  (void)state;
  assert_caught("EARLY_EXIT", "exits while a TMA store still reads");
}

/* ---- Broken rules ---- */

static kiln_kernel_spec misuse_kernel(const char *entry) {
  return (kiln_kernel_spec){.file = "simulator/misuses.cu", .entry = entry, .threads = 384, .shared_bytes = 1024};
}

static void misuses_fail_by_name(void **state) {
  (void)state;
  static const struct {
    const char *entry, *message;
    int cluster;
    bool starts_early;
  } misuses[] = {
      {"store_past_the_end", "store out of bounds: 4 bytes at offset 1024 of an allocation of 1024", 1, false},
      {"store_past_the_end", "misuses.cu:10", 1, false},
      {"load_before_the_start", "load out of bounds: 4 bytes at offset -4", 1, false},
      {"load_from_the_host", "is not device memory", 1, false},
      {"store_past_shared_memory", "store out of bounds of shared memory: 4 bytes at offset 1024", 1, false},
      {"index_past_an_array", "index 4 is out of bounds", 1, false},
      {"misalign_a_vector", "misaligned store", 1, false},
      {"misalign_a_vector", "store_words, ptx/element.cuh:", 1, false},
      {"use_a_blank_map", "illegal tensor map", 1, false},
      {"use_a_blank_barrier", "is not initialised", 1, false},
      {"expect_too_many_bytes",
       "threads 64 to 383 wait for the barrier at shared offset 0, whose phase of parity 0 lacks 0 of 1 arrivals and "
       "48 bytes",
       1, false},
      {"poll_for_ever", "threads 0 to 0 wait for a change to the counter", 1, false},
      {"diverge", "the warp has diverged", 1, false},
      {"claim_too_many_registers", "the register split is over budget", 1, false},
      {"outlive_a_peer", "which has exited", 2, false},
      {"never_await", "never calls await_previous_kernel()", 1, true},
      {"await_too_late", "store of global memory before await_previous_kernel()", 1, true},
  };
  static const u32 on_the_host = 1;
  probe_require_simulator();
  probe_params params = {.in = &on_the_host, .out = probe_upload(NULL, 1024)};
  for (int i = 0; i < KILN_COUNT(misuses); i++) {
    kiln_kernel_spec spec = misuse_kernel(misuses[i].entry);
    spec.cluster = misuses[i].cluster;
    spec.starts_early = misuses[i].starts_early;
    probe kernel = probe_load(spec);
    assert_refused(probe_launch(&kernel, 2, &params, NULL), misuses[i].message);
  }
}

static void shared_memory_starts_poisoned(void **state) {
  (void)state;
  probe_require_simulator();
  u32 word = 0;
  probe_params params = {.out = probe_upload(&word, sizeof word)};
  probe_run(misuse_kernel("read_fresh_shared_memory"), 1, &params);
  probe_download(&word, params.out, sizeof word);
  assert_int_equal(word, 0xFFFFFFFF);
}

static void a_race_goes_both_ways(void **state) {
  (void)state;
  probe_require_simulator();
  u32 word = 0, lucky = 0;
  probe_params params = {.out = probe_upload(&word, sizeof word)};
  probe kernel = probe_load(misuse_kernel("skip_a_block_sync"));
  for (int launch = 0; launch < 2 * LAUNCHES; launch++) {
    assert_ok(probe_launch(&kernel, 1, &params, NULL));
    probe_download(&word, params.out, sizeof word);
    lucky += word == 1;
  }
  assert_in_range(lucky, 1, 2 * LAUNCHES - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROBE_TEST(a_sound_pipeline_passes),
      PROBE_TEST(a_dropped_barrier_wait),
      PROBE_TEST(a_wrong_parity),
      PROBE_TEST(a_wrong_swizzle),
      PROBE_TEST(an_accumulator_read_before_its_wait),
      PROBE_TEST(a_stage_released_too_early),
      PROBE_TEST(a_dropped_proxy_fence),
      PROBE_TEST(a_buffer_reused_before_its_store_ends),
      PROBE_TEST(an_exit_before_a_store_ends),
      PROBE_TEST(misuses_fail_by_name),
      PROBE_TEST(shared_memory_starts_poisoned),
      PROBE_TEST(a_race_goes_both_ways),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
