/* Loading compiled kernels, which are shared objects, and checking their launches. */
#include "driver/driver.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_SHARED_LIMIT = 48 * 1024, PORTABLE_CLUSTER = 8 };

char *library_save(const kernel_library *library) {
  char *path = temporary_pattern();
  int file = mkostemp(path, O_CLOEXEC);
  bool written = file >= 0 && write(file, library->code, library->size) == (ssize_t)library->size;
  if (file >= 0) close(file);
  if (written) return path;
  unlink(path);
  free(path);
  return NULL;
}

bool library_holds(const kernel_library *library, const void *pointer) {
  Dl_info info;
  return dladdr(pointer, &info) && info.dli_fbase == library->base;
}

/* A graph keeps the record of a library that has been unloaded, so that launching it can say so. */
void library_release(kernel_library *library) {
  if (--library->references) return;
  for (cu_kernel kernel = library->kernels, next = NULL; kernel; kernel = next) {
    next = kernel->next;
    free(kernel->name);
    free(kernel);
  }
  if (library->handle) dlclose(library->handle);
  free(library->code);
  free(library);
}

cu_result cuLibraryLoadData(cu_library *library, const void *code, int *jit_options, void **jit_values,
                            unsigned jit_count, int *options, void **values, unsigned count) {
  LOCKED;
  (void)jit_options, (void)jit_values, (void)options, (void)values;
  if (jit_count || count) return refuse(CU_ERROR_NOT_SUPPORTED, "options for loading code are not simulated");
  if (strncmp(code, ELFMAG, SELFMAG) != 0) return refuse(CU_ERROR_INVALID_IMAGE, "the code to load is not ELF");
  Elf64_Ehdr header;
  memcpy(&header, code, sizeof header);
  kernel_library *loaded = needed(calloc(1, sizeof *loaded));
  loaded->references = 1;
  loaded->size = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize; /* the section headers come last */
  loaded->code = memcpy(needed(malloc(loaded->size)), code, loaded->size);
  char *path = library_save(loaded);
  if (path) {
    loaded->handle = dlopen(path, RTLD_NOW);
    unlink(path);
  }
  const char *problem = path ? dlerror() : "a temporary file cannot be written";
  free(path);
  if (!loaded->handle) {
    library_release(loaded);
    return refuse(CU_ERROR_INVALID_IMAGE, "cannot load a kernel: %s", problem);
  }
  *library = loaded;
  return 0;
}

cu_result cuLibraryUnload(cu_library library) {
  LOCKED;
  if (!library) return refuse(CU_ERROR_INVALID_VALUE, "the library is NULL");
  library->unloaded = true;
  library_release(library);
  return 0;
}

cu_result cuLibraryGetKernel(cu_kernel *kernel, cu_library library, const char *name) {
  LOCKED;
  for (*kernel = library->kernels; *kernel; *kernel = (*kernel)->next)
    if (!strcmp((*kernel)->name, name)) return 0;
  char symbol[256];
  snprintf(symbol, sizeof symbol, "kernel_%s", name);
  const kernel_entry *entry = dlsym(library->handle, symbol);
  Dl_info info;
  if (!entry || !dladdr(entry, &info)) return refuse(CU_ERROR_NOT_FOUND, "the code has no kernel named %s", name);
  library->base = info.dli_fbase;
  *kernel = needed(malloc(sizeof **kernel));
  **kernel =
      (struct cu_kernel_){.next = library->kernels, .library = library, .entry = entry, .name = needed(strdup(name))};
  for (int device = 0; device < MAX_DEVICES; device++) (*kernel)->shared_limit[device] = DEFAULT_SHARED_LIMIT;
  library->kernels = *kernel;
  return 0;
}

static cu_result check_arch(cu_kernel kernel) {
  int arch = kernel->entry->real_arch;
  if (arch / 10 == pose()->arch / 10 && arch <= pose()->arch) return 0;
  return refuse(CU_ERROR_NO_BINARY, "kernel %s is compiled for sm_%d, not sm_%d", kernel->name, arch, pose()->arch);
}

cu_result cuKernelGetFunction(void **function, cu_kernel kernel) {
  int device = 0;
  TRY(current_device(&device));
  *function = kernel;
  return check_arch(kernel);
}

cu_result cuKernelSetAttribute(int attribute, int value, cu_kernel kernel, int device) {
  LOCKED;
  TRY(check_device(device));
  if (attribute == CU_FUNCTION_NON_PORTABLE_CLUSTER) {
    kernel->large_clusters[device] = value;
    return 0;
  }
  if (attribute != CU_FUNCTION_MAX_DYNAMIC_SHARED)
    return refuse(CU_ERROR_INVALID_VALUE, "kernel attribute %d is not simulated", attribute);
  if (value > pose()->shared_bytes)
    return refuse(CU_ERROR_INVALID_VALUE, "kernel %s: too much shared memory: %d bytes, where the GPU has %d",
                  kernel->name, value, pose()->shared_bytes);
  kernel->shared_limit[device] = value;
  return 0;
}

/* ---- Launching ---- */

static const char *read_attributes(const cu_launch_config *config, kernel_launch *launch) {
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const cu_launch_attribute *attribute = &config->attributes[i];
    if (attribute->id == CU_LAUNCH_CLUSTER) {
      if (attribute->value[1] != 1 || attribute->value[2] != 1) return "a cluster must have one dimension";
      launch->cluster = (int)attribute->value[0];
    } else if (attribute->id == CU_LAUNCH_PROGRAMMATIC_SERIALIZATION) {
      launch->starts_early = attribute->value[0];
    } else {
      return "a launch attribute is not simulated";
    }
  }
  return NULL;
}

static const char *launch_problem(const cu_launch_config *config, const kernel_launch *launch) {
  cu_kernel kernel = launch->kernel;
  const kernel_entry *entry = kernel->entry;
  if (config->grid[1] != 1 || config->grid[2] != 1 || config->block[1] != 1 || config->block[2] != 1)
    return "grids and blocks must have one dimension";
  if (launch->blocks < 1 || launch->blocks > INT32_MAX) return "a grid must have from 1 to 2^31 - 1 blocks";
  if (launch->threads < WARP || launch->threads > MAX_THREADS || launch->threads % WARP)
    return "a block must be from 1 to 32 whole warps";
  if (launch->threads != entry->threads || launch->cluster != entry->cluster ||
      launch->shared_bytes != entry->shared_bytes)
    return "the launch differs from THREADS, CLUSTER or SHARED_BYTES";
  if (launch->shared_bytes > kernel->shared_limit[launch->device] || launch->shared_bytes > pose()->shared_bytes)
    return "too much shared memory for its limit on this GPU";
  if (entry->params_size > MAX_PARAMS_BYTES) return "its parameters are larger than 4096 bytes";
  if ((launch->cluster > 1 || launch->starts_early) && pose()->arch < 90) return "clusters and early starts need sm_90";
  if (launch->cluster < 1 ||
      launch->cluster > (kernel->large_clusters[launch->device] ? MAX_CLUSTER : PORTABLE_CLUSTER))
    return "its cluster is too large";
  if (launch->blocks % launch->cluster) return "the grid is not a whole number of clusters";
  return NULL;
}

static cu_result run_kernel(const stream_work *work) {
  cu_kernel kernel = work->launch.kernel;
  if (kernel->library->unloaded) return refuse(CU_ERROR_LAUNCH_FAILED, "kernel %s has been unloaded", kernel->name);
  return machine_run(&work->launch);
}

cu_result cuLaunchKernelEx(const cu_launch_config *config, cu_kernel kernel, void **parameters, void **extra) {
  LOCKED;
  if (!kernel || !parameters || extra) return refuse(CU_ERROR_INVALID_VALUE, "a launch needs a kernel and parameters");
  _Alignas(tensor_map) char params[MAX_PARAMS_BYTES];
  kernel_launch launch = {.kernel = kernel,
                          .params = params,
                          .blocks = config->grid[0],
                          .threads = (int)config->block[0],
                          .cluster = 1,
                          .shared_bytes = (int)config->shared_bytes};
  TRY(current_device(&launch.device));
  TRY(check_arch(kernel));
  const char *problem = read_attributes(config, &launch);
  if (!problem) problem = launch_problem(config, &launch);
  if (problem) return refuse(CU_ERROR_INVALID_VALUE, "kernel %s: %s", kernel->name, problem);
  memcpy(params, parameters[0], kernel->entry->params_size);
  return stream_submit(config->stream, (stream_work){.run = run_kernel, .launch = launch});
}
