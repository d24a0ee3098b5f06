#include "ptx/probe.h"

#include "base/dtype.h"
#include "device/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HELD = 256 };

/* The kernels under tests/, embedded so that the programs can be taken to a machine with a GPU. */
extern const kiln_source probe_sources[];

typedef struct {
  const kiln_target *target;
  kiln_visit visit;
  void *memory[MAX_HELD];
  cu_library libraries[MAX_HELD];
  int memory_count, library_count;
} holdings;

static holdings held;

void assert_refused(kiln_status status, const char *words) {
  expect_text(status == KILN_OK ? "success" : kiln_last_error(), words);
}

void probe_require(int arch) {
  if (kiln_gpu_count() == 0) skip();
  assert_ok(kiln_target_of_device(0, &held.target));
  if (arch >= 90 ? held.target->arch / 10 != arch / 10 : held.target->arch < arch) skip();
  assert_ok(kiln_device_enter(0, &held.visit));
}

void probe_require_simulator(void) { probe_require_simulator_as(90); }

void probe_require_simulator_as(int arch) {
  probe_require(arch);
  if (!strstr(held.target->name, "Simulated")) skip();
}

int probe_finish(void **state) {
  (void)state;
  for (int i = 0; i < held.memory_count; i++) kiln_free(0, held.memory[i]);
  for (int i = 0; i < held.library_count; i++) kiln_driver.cuLibraryUnload(held.libraries[i]);
  kiln_device_leave(held.visit);
  held = (holdings){0};
  return 0;
}

void *probe_upload(const void *data, size_t bytes) {
  void *memory = NULL;
  assert_true(held.memory_count < MAX_HELD);
  assert_ok(kiln_allocate(0, bytes, &memory));
  held.memory[held.memory_count++] = memory;
  if (data) assert_ok(kiln_copy(memory, 0, data, KILN_CPU, bytes, NULL));
  return memory;
}

void probe_download(void *to, const void *memory, size_t bytes) {
  assert_ok(kiln_copy(to, KILN_CPU, memory, 0, bytes, NULL));
}

void *probe_upload_as(int dtype, const float *values, int count) {
  void *staged = test_calloc(count, kiln_dtype_size(dtype));
  for (int i = 0; i < count; i++) kiln_store(staged, dtype, i, values[i]);
  void *memory = probe_upload(staged, (size_t)count * kiln_dtype_size(dtype));
  test_free(staged);
  return memory;
}

void probe_download_as(float *values, int dtype, const void *memory, int count) {
  void *staged = test_calloc(count, kiln_dtype_size(dtype));
  probe_download(staged, memory, (size_t)count * kiln_dtype_size(dtype));
  for (int i = 0; i < count; i++) values[i] = (float)kiln_load(staged, dtype, i);
  test_free(staged);
}

void probe_fill(float *values, int count, unsigned seed) {
  for (int i = 0; i < count; i++) {
    seed = seed * 1664525 + 1013904223;
    values[i] = (float)((seed >> 16) % 9) - 4;
  }
}

static const char *text_of(const char *file, const char *otherwise) {
  const kiln_source *source = probe_sources;
  while (source->name && strcmp(source->name, file) != 0) source++;
  return source->name ? source->text : otherwise;
}

static kiln_status compile(const kiln_kernel_spec *spec, cu_library *library) {
  kiln_text text = {0}, defines = {0};
  kiln_nvrtc_output output = {0};
  char header[128];
  snprintf(header, sizeof header, "%sh", spec->file);
  kiln_text_add(&text, "%s%s#line 1\n%s", text_of("ptx/probe_params.cuh", ""), text_of(header, ""),
                text_of(spec->file, "#error there is no such file under tests/"));
  kiln_kernel_spec_defines(spec, &defines);
  kiln_source source = {spec->file, kiln_text_get(&text)};
  kiln_status status = kiln_source_compile(source, kiln_text_get(&defines), held.target->arch, &output);
  if (status == KILN_OK) status = KILN_CUDA(cuLibraryLoadData, library, output.code, NULL, NULL, 0, NULL, NULL, 0);
  free(text.data);
  free(defines.data);
  free(output.code);
  free(output.log);
  return status;
}

probe probe_load(kiln_kernel_spec spec) {
  probe loaded = {spec, NULL};
  cu_library library = NULL;
  assert_true(held.library_count < MAX_HELD);
  assert_ok(compile(&spec, &library));
  held.libraries[held.library_count++] = library;
  assert_ok(KILN_CUDA(cuLibraryGetKernel, &loaded.kernel, library, spec.entry));
  assert_ok(KILN_CUDA(cuKernelSetAttribute, CU_FUNCTION_MAX_DYNAMIC_SHARED, spec.shared_bytes, loaded.kernel, 0));
  return loaded;
}

kiln_status probe_launch(const probe *loaded, int blocks, const probe_params *params, void *stream) {
  const kiln_kernel_spec *spec = &loaded->spec;
  cu_launch_attribute attributes[2];
  cu_launch_config config = {{blocks, 1, 1}, {spec->threads, 1, 1}, spec->shared_bytes, stream, attributes, 0};
  if (spec->cluster > 1)
    attributes[config.attribute_count++] = (cu_launch_attribute){CU_LAUNCH_CLUSTER, 0, {spec->cluster, 1, 1}};
  if (spec->starts_early)
    attributes[config.attribute_count++] = (cu_launch_attribute){CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, 0, {1}};
  return KILN_CUDA(cuLaunchKernelEx, &config, loaded->kernel, (void *[]){(void *)params}, NULL);
}

void probe_run(kiln_kernel_spec spec, int blocks, const probe_params *params) {
  probe loaded = probe_load(spec);
  assert_ok(probe_launch(&loaded, blocks, params, NULL));
  assert_ok(kiln_synchronize(0, NULL));
}
