#include "device/kernel.h"

#include "base/integer.h"
#include "base/system.h"
#include "device/binary.h"
#include "device/driver.h"
#include "device/source.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORTABLE_CLUSTER = 8 }; /* a larger one must be asked for */

struct kiln_kernel {
  kiln_kernel_spec spec;
  kiln_hash key;
  int arch;
  kiln_mutex mutex;         /* held while it is being compiled or loaded */
  kiln_nvrtc_output binary; /* its code is NULL until it has been compiled */
  cu_library library;       /* valid in every CUDA context */
  cu_kernel entry;
};

struct kiln_kernel_cache {
  char *folder;
  kiln_mutex mutex;
  kiln_map kernels;
  atomic_int_fast64_t compiles;
  char *unsaved; /* why a kernel could not be written, the first time */
  bool warned;
};

bool kiln_kernel_spec_equal(const kiln_kernel_spec *a, const kiln_kernel_spec *b) {
  if (a->file != b->file || a->entry != b->entry || a->threads != b->threads || a->blocks_per_sm != b->blocks_per_sm ||
      a->cluster != b->cluster || a->shared_bytes != b->shared_bytes)
    return false;
  for (int i = 0; i < KILN_MAX_DEFINES && (a->defines[i].name || b->defines[i].name); i++) {
    if (a->defines[i].name != b->defines[i].name || a->defines[i].value != b->defines[i].value) return false;
  }
  return a->step_count == b->step_count && memcmp(a->steps, b->steps, (size_t)a->step_count * sizeof *a->steps) == 0;
}

void kiln_kernel_spec_defines(const kiln_kernel_spec *spec, kiln_text *text) {
  kiln_text_add(text, "-DTHREADS=%d -DBLOCKS_PER_SM=%d -DCLUSTER=%d -DSHARED_BYTES=%d ", spec->threads,
                (int)kiln_max(spec->blocks_per_sm, 1), (int)kiln_max(spec->cluster, 1), spec->shared_bytes);
  for (int i = 0; i < KILN_MAX_DEFINES && spec->defines[i].name; i++)
    kiln_text_add(text, "-D%s=%d ", spec->defines[i].name, spec->defines[i].value);
  if (spec->step_count == 0) return;
  kiln_text_add(text, "-DSTEP_COUNT=%d -DSTEPS=", spec->step_count);
  for (int i = 0; i < spec->step_count; i++) kiln_text_add(text, "STEP(%d,%#" PRIx32 ")", i, spec->steps[i]);
  kiln_text_add(text, " ");
}

kiln_status kiln_kernel_cache_create(const char *folder, kiln_kernel_cache **cache) {
  *cache = calloc(1, sizeof **cache);
  if (!*cache) return KILN_NO_MEMORY();
  (*cache)->folder = folder ? kiln_format("%s/kernels", folder) : NULL;
  kiln_mutex_init(&(*cache)->mutex);
  return KILN_OK;
}

void kiln_kernel_cache_destroy(kiln_kernel_cache *cache) {
  if (!cache) return;
  for (size_t i = 0; i < cache->kernels.capacity; i++) {
    kiln_kernel *kernel = cache->kernels.slots[i].value;
    if (!kernel) continue;
    if (kernel->library && kiln_driver_open() == KILN_OK) kiln_driver.cuLibraryUnload(kernel->library);
    free(kernel->binary.code);
    free(kernel->binary.log);
    free(kernel);
  }
  free(cache->kernels.slots);
  free(cache->folder);
  free(cache->unsaved);
  free(cache);
}

int64_t kiln_kernel_cache_compiles(const kiln_kernel_cache *cache) { return cache->compiles; }

/* The cache's record of a kernel, which may not have been compiled yet; NULL when memory runs out. One source may hold
 * several kernels, which then have the same key and a record each. */
static kiln_kernel *find_or_add(kiln_kernel_cache *cache, kiln_hash key, const kiln_kernel_spec *spec, int arch) {
  const kiln_hash parts[] = {key, kiln_hash_bytes(spec->entry, strlen(spec->entry))};
  kiln_hash record = kiln_hash_bytes(parts, sizeof parts);
  kiln_mutex_lock(&cache->mutex);
  kiln_kernel *kernel = kiln_map_get(&cache->kernels, record);
  if (!kernel && (kernel = malloc(sizeof *kernel))) {
    *kernel = (kiln_kernel){.spec = *spec, .key = key, .arch = arch, .mutex = KILN_MUTEX_INIT};
    if (kiln_map_put(&cache->kernels, record, kernel) != KILN_OK) {
      free(kernel);
      kernel = NULL;
    }
  }
  kiln_mutex_unlock(&cache->mutex);
  return kernel;
}

const char *kiln_kernel_cache_unsaved(kiln_kernel_cache *cache, const char *reason) {
  kiln_mutex_lock(&cache->mutex);
  if (reason && !cache->unsaved) cache->unsaved = kiln_format("%s", reason);
  const char *first = cache->unsaved;
  kiln_mutex_unlock(&cache->mutex);
  return first;
}

void kiln_kernel_cache_warn(kiln_kernel_cache *cache) {
  kiln_mutex_lock(&cache->mutex);
  const char *reason = cache->warned ? NULL : cache->unsaved;
  cache->warned = cache->unsaved != NULL;
  kiln_mutex_unlock(&cache->mutex);
  if (reason) kiln_warn("compiled kernels and winners will be kept in memory only: %s", reason);
}

/* Reads the kernel from disk, or compiles it and writes it there. */
static kiln_status obtain(kiln_kernel_cache *cache, kiln_hash key, kiln_source source, const char *defines,
                          kiln_kernel *kernel) {
  kiln_nvrtc_info compiler;
  kiln_status status = kiln_nvrtc_open(&compiler);
  if (status != KILN_OK) {
    char reason[KILN_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", kiln_last_error());
    if (cache->folder && kiln_binary_read_any(cache->folder, key, &kernel->binary)) return KILN_OK;
    return KILN_FAIL(status, "%s is not in the cache, and %s", kernel->spec.entry, reason);
  }
  if (cache->folder && kiln_binary_read(cache->folder, key, compiler, &kernel->binary)) return KILN_OK;
  KILN_TRY(kiln_source_compile(source, defines, kernel->arch, &kernel->binary));
  cache->compiles++;
  if (!cache->folder)
    kiln_kernel_cache_unsaved(cache, "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  else if (kiln_binary_write(cache->folder, key, compiler, &kernel->binary) != KILN_OK)
    kiln_kernel_cache_unsaved(cache, kiln_last_error());
  return KILN_OK;
}

static kiln_status copy_code(kiln_code code, kiln_nvrtc_output *binary) {
  kiln_nvrtc_output copy = {malloc(code.size), calloc(1, 1), code.size};
  if (copy.code && copy.log) {
    memcpy(copy.code, code.data, code.size);
    *binary = copy;
    return KILN_OK;
  }
  free(copy.code);
  free(copy.log);
  return KILN_NO_MEMORY();
}

static kiln_status get_defined(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, const char *defines, int arch,
                               const kiln_code *offered, kiln_kernel **found) {
  const kiln_source *source = spec->text ? &(kiln_source){spec->file, spec->text} : kiln_source_named(spec->file);
  if (!source) return KILN_FAIL(KILN_COMPILE_ERROR, "the library holds no kernel source %s", spec->file);
  kiln_hash key = kiln_source_hash(*source, defines, arch);
  if (offered && !kiln_hash_equal(offered->key, key)) return KILN_OK;
  kiln_kernel *kernel = find_or_add(cache, key, spec, arch);
  if (!kernel) return KILN_NO_MEMORY();

  kiln_mutex_lock(&kernel->mutex);
  kiln_status status = kernel->binary.code ? KILN_OK
                       : offered           ? copy_code(*offered, &kernel->binary)
                                           : obtain(cache, key, *source, defines, kernel);
  kiln_mutex_unlock(&kernel->mutex);
  if (status == KILN_OK) *found = kernel;
  return status;
}

static kiln_status get(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, int arch, const kiln_code *offered,
                       kiln_kernel **kernel) {
  *kernel = NULL;
  kiln_text defines = {0};
  kiln_kernel_spec_defines(spec, &defines);
  kiln_status status =
      defines.failed ? KILN_NO_MEMORY() : get_defined(cache, spec, defines.data, arch, offered, kernel);
  free(defines.data);
  return status;
}

kiln_status kiln_kernel_get(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, int arch, kiln_kernel **kernel) {
  return get(cache, spec, arch, NULL, kernel);
}

kiln_status kiln_kernel_adopt(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, int arch, kiln_code code,
                              kiln_kernel **kernel) {
  return get(cache, spec, arch, &code, kernel);
}

kiln_code kiln_kernel_code(const kiln_kernel *kernel) {
  return (kiln_code){kernel->key, kernel->binary.code, kernel->binary.size};
}

const char *kiln_kernel_log(const kiln_kernel *kernel) { return kernel->binary.log; }

static kiln_status load(kiln_kernel *kernel, int device) {
  if (!kernel->library)
    KILN_TRY(KILN_CUDA(cuLibraryLoadData, &kernel->library, kernel->binary.code, NULL, NULL, 0, NULL, NULL, 0));
  if (!kernel->entry) KILN_TRY(KILN_CUDA(cuLibraryGetKernel, &kernel->entry, kernel->library, kernel->spec.entry));
  KILN_TRY(KILN_CUDA(cuKernelSetAttribute, CU_FUNCTION_MAX_DYNAMIC_SHARED, kernel->spec.shared_bytes, kernel->entry,
                     device));
  if (kernel->spec.cluster > PORTABLE_CLUSTER)
    KILN_TRY(KILN_CUDA(cuKernelSetAttribute, CU_FUNCTION_NON_PORTABLE_CLUSTER, 1, kernel->entry, device));
  void *function; /* asking for it makes the driver load the code now, and not in the first launch */
  return KILN_CUDA(cuKernelGetFunction, &function, kernel->entry);
}

kiln_status kiln_kernel_load(kiln_kernel *kernel, int device) {
  kiln_mutex_lock(&kernel->mutex);
  kiln_status status = load(kernel, device);
  kiln_mutex_unlock(&kernel->mutex);
  return status;
}

kiln_status kiln_kernel_launch(const kiln_kernel *kernel, int64_t blocks, const void *params, void *stream) {
  const kiln_kernel_spec *spec = &kernel->spec;
  if (blocks > INT32_MAX)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s would need %" PRId64 " blocks, more than a grid holds", spec->entry, blocks);

  cu_launch_attribute attributes[2];
  cu_launch_config config = {.grid = {(unsigned)blocks, 1, 1},
                             .block = {(unsigned)spec->threads, 1, 1},
                             .shared_bytes = (unsigned)spec->shared_bytes,
                             .stream = stream,
                             .attributes = attributes};
  if (spec->cluster > 1) {
    attributes[config.attribute_count++] =
        (cu_launch_attribute){.id = CU_LAUNCH_CLUSTER, .value = {(unsigned)spec->cluster, 1, 1}};
  }
  if (spec->starts_early && kernel->arch >= 90) {
    attributes[config.attribute_count++] =
        (cu_launch_attribute){.id = CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, .value = {1}};
  }
  void *parameters[] = {(void *)params};
  kiln_status status = KILN_CUDA(cuLaunchKernelEx, &config, kernel->entry, parameters, NULL);
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", spec->entry, kiln_last_error());
}
