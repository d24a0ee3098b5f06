/* NVRTC 12 or 13, opened on first use. $KILN_NVRTC_LIBRARY names the library to open; otherwise Kiln looks on the
 * loader's path, in the folders it was told of, and in $CUDA_HOME and /usr/local/cuda. */
#ifndef KILN_DEVICE_NVRTC_H
#define KILN_DEVICE_NVRTC_H

#include "base/status.h"

typedef struct nvrtc_program_ *nvrtc_program;

#define KILN_NVRTC_FUNCTIONS(X)                                                                           \
  X(nvrtcVersion, (int *major, int *minor))                                                               \
  X(nvrtcCreateProgram, (nvrtc_program * program, const char *source, const char *name, int header_count, \
                         const char *const *headers, const char *const *header_names))                    \
  X(nvrtcAddNameExpression, (nvrtc_program program, const char *expression))                              \
  X(nvrtcGetLoweredName, (nvrtc_program program, const char *expression, const char **symbol))            \
  X(nvrtcCompileProgram, (nvrtc_program program, int option_count, const char *const *options))           \
  X(nvrtcGetProgramLogSize, (nvrtc_program program, size_t * size))                                       \
  X(nvrtcGetProgramLog, (nvrtc_program program, char *log))                                               \
  X(nvrtcGetCUBINSize, (nvrtc_program program, size_t * size))                                            \
  X(nvrtcGetCUBIN, (nvrtc_program program, char *code))                                                   \
  X(nvrtcDestroyProgram, (nvrtc_program * program))

typedef struct {
  int major, minor;
  const char *path;
} kiln_nvrtc_info;

/* On failure the message says what is missing and what to do. */
kiln_status kiln_nvrtc_open(kiln_nvrtc_info *info);

/* The folder that it was found in, which the caller frees; or NULL, with that message. */
char *kiln_nvrtc_folder(void);

/* Adds a folder to look in, if NVRTC is not open yet. Up to 8 are kept. */
KILN_PRIVATE void kiln_nvrtc_add_folder(const char *folder);

/* What follows sm_NN in the -arch option. Without it, wgmma and tcgen05 do not compile. */
static inline const char *kiln_nvrtc_arch_suffix(int arch) {
  return arch == 90 || arch == 100 || arch == 103 ? "a" : "";
}

/* Files in memory. The first is compiled, and may include the others by name. */
typedef struct {
  const char *const *names;
  const char *const *texts;
  int count;
  const char *const *functions; /* kernels to instantiate, by their C++ names */
  int function_count;
} kiln_nvrtc_files;

/* Machine code, and what the compiler printed. The caller frees each. */
typedef struct {
  char *code, *log;
  size_t size;
  char *symbols; /* a line for each of those functions, with its mangled name; NULL if there are none */
} kiln_nvrtc_output;

kiln_status kiln_nvrtc_compile(kiln_nvrtc_files files, const char *const *options, int option_count,
                               kiln_nvrtc_output *output);

#endif
