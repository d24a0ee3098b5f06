#include "device/nvrtc.h"

#include "base/process.h"
#include "base/system.h"
#include "base/text.h"
#include "device/driver.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_FOLDERS = 8, PATH_SIZE = 4096 };

static struct {
#define MEMBER(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  KILN_NVRTC_FUNCTIONS(MEMBER)
#undef MEMBER
} nvrtc;

static kiln_mutex mutex = KILN_MUTEX_INIT;
static kiln_nvrtc_info opened; /* its path is NULL until then */
static char opened_path[PATH_SIZE];
static char *folders[MAX_FOLDERS];
static int folder_count;

void kiln_nvrtc_add_folder(const char *folder) {
  kiln_mutex_lock(&mutex);
  if (folder_count < MAX_FOLDERS && (folders[folder_count] = kiln_format("%s/", folder))) folder_count++;
  kiln_mutex_unlock(&mutex);
}

static bool open_path(const char *path) {
  void *library = kiln_library_open(path);
  if (!library) return false;
#define BIND(name, parameters)                            \
  if (!kiln_library_bind(library, #name, &nvrtc.name)) {  \
    kiln_set_error("%s has no function %s", path, #name); \
    return false;                                         \
  }
  KILN_NVRTC_FUNCTIONS(BIND)
#undef BIND
  nvrtc.nvrtcVersion(&opened.major, &opened.minor);
  snprintf(opened_path, sizeof opened_path, "%s", path);
  opened.path = opened_path;
  return true;
}

/* The two parts make a folder that ends in a slash, or are empty for the loader's path. */
static bool open_in(const char *folder, const char *subfolder, int major) {
  char path[PATH_SIZE];
  snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", folder, subfolder, major);
  if (!open_path(path)) return false;
  /* NVRTC opens this companion by its bare name, which finds it outside the loader's path only if it is loaded. */
  snprintf(path, sizeof path, "%s%slibnvrtc-builtins.so.%d.%d", folder, subfolder, opened.major, opened.minor);
  kiln_library_open(path);
  return true;
}

static bool search(int major) {
  if (open_in("", "", major)) return true;
  for (int i = 0; i < folder_count; i++) {
    if (open_in(folders[i], "", major)) return true;
  }
  const char *home = kiln_environment("CUDA_HOME");
  return (home && open_in(home, "/lib64/", major)) || open_in("/usr/local/cuda", "/lib64/", major);
}

static kiln_status find(void) {
  /* A driver cannot load code from a compiler of a later major version. */
  int newest = kiln_driver_open() == KILN_OK && kiln_driver.version < 13000 ? 12 : 13;
  const char *named = kiln_environment("KILN_NVRTC_LIBRARY");
  if (named ? open_path(named) : search(newest) || (newest == 13 && search(12))) return KILN_OK;
  return KILN_FAIL(KILN_COMPILE_ERROR,
                   "NVRTC %s was not found (%s); install the CUDA toolkit, or the wheel with "
                   "`pip install 'kiln-kernels[cu%d]'`, or set KILN_NVRTC_LIBRARY to the path of libnvrtc.so",
                   newest == 13 ? "12 or 13" : "12", kiln_last_error(), newest);
}

kiln_status kiln_nvrtc_open(kiln_nvrtc_info *info) {
  kiln_mutex_lock(&mutex);
  kiln_status status = opened.path ? KILN_OK : find();
  *info = opened;
  kiln_mutex_unlock(&mutex);
  return status;
}

char *kiln_nvrtc_folder(void) {
  kiln_nvrtc_info info;
  if (kiln_nvrtc_open(&info) != KILN_OK) return NULL;
  char *folder = kiln_folder_of_code((const void *)(uintptr_t)nvrtc.nvrtcVersion);
  if (!folder) kiln_set_error("the folder of %s is not known", info.path);
  return folder;
}

static kiln_status build(nvrtc_program program, const char *name, const char *const *options, int option_count,
                         kiln_nvrtc_output *output) {
  int failure = nvrtc.nvrtcCompileProgram(program, option_count, options);
  size_t log_size = 0;
  nvrtc.nvrtcGetProgramLogSize(program, &log_size);
  output->log = calloc(log_size + 1, 1);
  if (!output->log) return KILN_NO_MEMORY();
  nvrtc.nvrtcGetProgramLog(program, output->log);

  if (!failure) failure = nvrtc.nvrtcGetCUBINSize(program, &output->size);
  if (failure || !output->size)
    return KILN_FAIL(KILN_COMPILE_ERROR, "%s did not compile (NVRTC error %d):\n%s", name, failure, output->log);
  output->code = malloc(output->size);
  if (!output->code) return KILN_NO_MEMORY();
  failure = nvrtc.nvrtcGetCUBIN(program, output->code);
  return failure ? KILN_FAIL(KILN_COMPILE_ERROR, "%s: nvrtcGetCUBIN failed with error %d", name, failure) : KILN_OK;
}

static kiln_status find_symbols(nvrtc_program program, kiln_nvrtc_files files, kiln_nvrtc_output *output) {
  kiln_text symbols = {0};
  for (int i = 0; i < files.function_count; i++) {
    const char *symbol = "";
    nvrtc.nvrtcGetLoweredName(program, files.functions[i], &symbol);
    kiln_text_add(&symbols, "%s\n", symbol);
  }
  output->symbols = symbols.data;
  return symbols.failed ? KILN_NO_MEMORY() : KILN_OK;
}

kiln_status kiln_nvrtc_compile(kiln_nvrtc_files files, const char *const *options, int option_count,
                               kiln_nvrtc_output *output) {
  *output = (kiln_nvrtc_output){0};
  kiln_nvrtc_info info;
  KILN_TRY(kiln_nvrtc_open(&info));
  nvrtc_program program;
  int failure = nvrtc.nvrtcCreateProgram(&program, files.texts[0], files.names[0], files.count - 1, files.texts + 1,
                                         files.names + 1);
  if (failure) return KILN_FAIL(KILN_COMPILE_ERROR, "nvrtcCreateProgram failed with error %d", failure);
  for (int i = 0; i < files.function_count; i++) nvrtc.nvrtcAddNameExpression(program, files.functions[i]);
  kiln_status status = build(program, files.names[0], options, option_count, output);
  if (status == KILN_OK) status = find_symbols(program, files, output);
  nvrtc.nvrtcDestroyProgram(&program);
  if (status != KILN_OK) {
    free(output->code);
    free(output->log);
    free(output->symbols);
    *output = (kiln_nvrtc_output){0};
  }
  return status;
}
