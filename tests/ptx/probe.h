/* Running a test's own kernels, on whichever GPU Kiln finds. Each function fails the test if it cannot do its work. */
#ifndef TESTS_PTX_PROBE_H
#define TESTS_PTX_PROBE_H

#include "device/driver.h"
#include "device/kernel.h"
#include "ptx/probe_params.cuh"
#include "support/expect.h"

#define assert_same(actual, expected, ...)                            \
  do {                                                                \
    if ((actual) != (expected)) {                                     \
      print_error(__VA_ARGS__);                                       \
      fail_msg(": %g, not %g", (double)(actual), (double)(expected)); \
    }                                                                 \
  } while (0)

/* The call must fail, with these words in its message. */
void assert_refused(kiln_status status, const char *words);

/* Enters GPU 0, or skips the test if there is none of this architecture. sm_90 and sm_100 mean those generations alone,
 * for their matrix instructions' sake. */
void probe_require(int arch);
void probe_require_simulator(void); /* posing as sm_90 */
void probe_require_simulator_as(int arch);

/* A cmocka teardown. It frees all that the functions here gave. */
int probe_finish(void **state);

#define PROBE_TEST(name) cmocka_unit_test_teardown(name, probe_finish)

/* Device memory with a copy of `data`, or left as it comes if that is NULL. */
void *probe_upload(const void *data, size_t bytes);
void probe_download(void *to, const void *memory, size_t bytes);

/* A copy on the device of `count` values, rounded to `dtype`; and the way back. */
void *probe_upload_as(int dtype, const float *values, int count);
void probe_download_as(float *values, int dtype, const void *memory, int count);

/* Scrambled integers from -4 to 4, whose products and sums are exact in every format that a test uses. */
void probe_fill(float *values, int count, unsigned seed);

typedef struct {
  kiln_kernel_spec spec; /* its file is one under tests/; a .cuh of the same name is put before it */
  cu_kernel kernel;
} probe;

probe probe_load(kiln_kernel_spec spec);
kiln_status probe_launch(const probe *loaded, int blocks, const probe_params *params, void *stream);

/* Loads, launches and waits. */
void probe_run(kiln_kernel_spec spec, int blocks, const probe_params *params);

#endif
