#include "measure/guest.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/system.h"
#include "base/text.h"
#include "device/gpu.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SOURCE_BYTES = 16 << 20, OWN_OPTIONS = 6 };

/* Only the compiler knows a function's parameters. This has it spell them out in the mangled name of another kernel, as
 * a number for each: 1000 for a pointer, plus 100 times the kind, plus the size. */
static const char describer[] =
    "\nnamespace kiln_guest {\n"
    "template <class T> constexpr int code = 0;\n"
    "template <class T> constexpr int code<const T> = code<T>;\n"
    "template <class T> constexpr int code<T *> = 1000 + (code<T> < 1000 ? code<T> : 0);\n"
    "#define KILN_KIND(T, kind) template <> constexpr int code<T> = 100 * kind + sizeof(T);\n"
    "#define KILN_INTEGERS(T) KILN_KIND(signed T, 1) KILN_KIND(unsigned T, 2)\n"
    "KILN_INTEGERS(char) KILN_INTEGERS(short) KILN_INTEGERS(int) KILN_INTEGERS(long) KILN_INTEGERS(long long)\n"
    "KILN_KIND(char, 1) KILN_KIND(bool, 2) KILN_KIND(float, 3) KILN_KIND(double, 3)\n"
    "template <int...> struct codes {};\n"
    "template <class... T> __device__ codes<code<T>...> describe(void (*)(T...));\n"
    "template <class T> __global__ void show() {}\n"
    "}\n";

/* NVRTC has no C library, but kernels often include these for names that it has built in. */
static const char integers[] =
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;\n"
    "typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;\n"
    "typedef unsigned long long uint64_t; typedef uint64_t uintptr_t;\n";
static const char mathematics[] = "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n";
static const char limits[] =
    "#define FLT_MAX 0x1.fffffep127f\n#define FLT_MIN 0x1p-126f\n#define FLT_EPSILON 0x1p-23f\n";
static const struct {
  const char *name, *text;
} headers[] = {{"stdint.h", integers}, {"cstdint", integers}, {"math.h", mathematics}, {"cmath", mathematics},
               {"float.h", limits},    {"cfloat", limits},    {"stdlib.h", ""},        {"cstdlib", ""},
               {"stdio.h", ""},        {"cstdio", ""},        {"stddef.h", ""},        {"cstddef", ""}};

/* They go after the caller's, so an installed toolkit is searched last. One that memory ran out for is NULL. */
static void make_own_options(const kiln_guest_source *source, char *options[OWN_OPTIONS]) {
  const char *slash = strrchr(source->path, '/'), *home = kiln_environment("CUDA_HOME");
  if (!home) home = "/usr/local/cuda";
  options[0] = kiln_format("-arch=sm_%d%s", source->arch, kiln_nvrtc_arch_suffix(source->arch));
  options[1] = kiln_format("-std=c++20");
  options[2] = kiln_format("-I%.*s.", slash ? (int)(slash - source->path) + 1 : 0, source->path);
  options[3] = kiln_format("-I%s/include", home);
  options[4] = kiln_format("-I%s/include/cccl", home);
  /* Without this, NVRTC refuses headers, such as cuda.h, that declare host functions. */
  options[5] = kiln_format("-default-device");
}

/* Cuts NVRTC's log down to its first error. One that is in no file is in the function's name. */
static kiln_status explain_failure(const kiln_guest_source *source) {
  const char *log = strchr(kiln_last_error(), '\n'), *error = log ? strstr(log, "error") : NULL;
  if (!error) return KILN_COMPILE_ERROR;
  const char *line = error;
  while (line[-1] != '\n') line--;
  if (strncmp(line, "__nv_name_map", strlen("__nv_name_map")) != 0)
    return KILN_FAIL(KILN_COMPILE_ERROR, "%.*s", (int)strcspn(line, "\n"), line);
  return KILN_FAIL(KILN_COMPILE_ERROR, "%s has no __global__ function %s (%.*s)", source->path, source->function,
                   (int)strcspn(error, "\n"), error);
}

static kiln_status compile(const kiln_guest_source *source, const char *text, kiln_nvrtc_output *binary) {
  char *own[OWN_OPTIONS];
  make_own_options(source, own);
  char *whole = kiln_format("%s%s", text, describer);
  char *description = kiln_format("kiln_guest::show<decltype(kiln_guest::describe(&%s))>", source->function);
  bool made = whole && description;

  const char *options[KILN_MAX_GUEST_OPTIONS + OWN_OPTIONS];
  int count = 0;
  for (int i = 0; i < source->option_count; i++) options[count++] = source->options[i];
  for (int i = 0; i < OWN_OPTIONS; i++) made &= (options[count++] = own[i]) != NULL;
  const char *names[1 + KILN_COUNT(headers)] = {source->path}, *texts[1 + KILN_COUNT(headers)] = {whole};
  for (int i = 0; i < KILN_COUNT(headers); i++) names[1 + i] = headers[i].name, texts[1 + i] = headers[i].text;
  kiln_nvrtc_files files = {names, texts, KILN_COUNT(names), (const char *[]){source->function, description}, 2};

  kiln_status status = made ? kiln_nvrtc_compile(files, options, count, binary) : KILN_NO_MEMORY();
  for (int i = 0; i < OWN_OPTIONS; i++) free(own[i]);
  free(whole);
  free(description);
  return status == KILN_COMPILE_ERROR ? explain_failure(source) : status;
}

/* The numbers are mangled as Li1304E. Afterwards the symbols hold only the function's own. */
static kiln_status read_parameters(kiln_guest *guest, const char *function) {
  char *description = strchr(guest->binary.symbols, '\n');
  *description++ = '\0';
  for (char *at = strstr(description, "Li"); at; at = strstr(at, "Li")) {
    int code = (int)strtol(at + 2, &at, 10);
    if (guest->parameter_count == KILN_MAX_GUEST_PARAMETERS)
      return KILN_FAIL(KILN_UNSUPPORTED, "%s has more than %d parameters", function, KILN_MAX_GUEST_PARAMETERS);
    guest->parameters[guest->parameter_count++] = (kiln_guest_type){code >= 1000, code / 100 % 10, code % 100};
  }
  return KILN_OK;
}

kiln_status kiln_guest_compile(const kiln_guest_source *source, kiln_guest **guest) {
  *guest = NULL;
  if (source->option_count > KILN_MAX_GUEST_OPTIONS)
    return KILN_FAIL(KILN_INVALID, "a kernel takes at most %d compiler options", KILN_MAX_GUEST_OPTIONS);
  char *text = NULL;
  size_t size = 0;
  KILN_TRY(kiln_file_read(source->path, MAX_SOURCE_BYTES, &text, &size));
  kiln_guest *made = calloc(1, sizeof *made);
  kiln_status status = made ? KILN_OK : KILN_NO_MEMORY();
  if (strlen(text) != size) status = KILN_FAIL(KILN_INVALID, "%s is not UTF-8 text", source->path);
  if (status == KILN_OK) status = compile(source, text + kiln_byte_order_mark(text, size), &made->binary);
  if (status == KILN_OK) status = read_parameters(made, source->function);
  free(text);
  if (status == KILN_OK)
    *guest = made;
  else
    kiln_guest_destroy(made);
  return status;
}

void kiln_guest_destroy(kiln_guest *guest) {
  if (!guest) return;
  if (guest->library && kiln_driver_open() == KILN_OK) kiln_driver.cuLibraryUnload(guest->library);
  free(guest->binary.code);
  free(guest->binary.log);
  free(guest->binary.symbols);
  free(guest);
}

static kiln_status launch(kiln_guest *guest, int device, const cu_launch_config *config, void **arguments) {
  if (!guest->library)
    KILN_TRY(KILN_CUDA(cuLibraryLoadData, &guest->library, guest->binary.code, NULL, NULL, 0, NULL, NULL, 0));
  if (!guest->kernel) KILN_TRY(KILN_CUDA(cuLibraryGetKernel, &guest->kernel, guest->library, guest->binary.symbols));
  if (config->shared_bytes > guest->shared_bytes) {
    KILN_TRY(KILN_CUDA(cuKernelSetAttribute, CU_FUNCTION_MAX_DYNAMIC_SHARED, (int)config->shared_bytes, guest->kernel,
                       device));
    guest->shared_bytes = config->shared_bytes;
  }
  return KILN_CUDA(cuLaunchKernelEx, config, guest->kernel, arguments, NULL);
}

kiln_status kiln_guest_launch(kiln_guest *guest, int device, const cu_launch_config *config, void **arguments) {
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_status status = launch(guest, device, config, arguments);
  kiln_device_leave(visit);
  return status;
}
