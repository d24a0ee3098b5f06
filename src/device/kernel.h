/* Kernels: what to compile, the cache of what has been compiled, and launching. */
#ifndef KILN_DEVICE_KERNEL_H
#define KILN_DEVICE_KERNEL_H

#include "base/map.h"
#include "base/text.h"
#include "device/gpu.h"

enum { KILN_MAX_DEFINES = 40, KILN_MAX_STEPS = 96 };

typedef struct {
  const char *name;
  int value;
} kiln_define;

/* One specialisation of a .cu file. Its strings are literals. The source sees each define, and also THREADS,
 * BLOCKS_PER_SM, CLUSTER and SHARED_BYTES. */
typedef struct {
  const char *file;  /* under src/ */
  const char *text;  /* the source of a file that is not embedded; otherwise NULL */
  const char *entry; /* the name given to KERNEL() */
  int threads;
  int blocks_per_sm; /* registers are rationed so that this many fit; 0 means 1 */
  int cluster;       /* blocks in a cluster; 0 means 1 */
  int shared_bytes;
  bool starts_early; /* it calls await_previous_kernel(), so it may start while that one is still running */
  kiln_define defines[KILN_MAX_DEFINES];

  /* A program of numbers, if there is one. The source sees STEP_COUNT, and STEPS as STEP(0,first)STEP(1,second)... */
  int step_count;
  uint32_t steps[KILN_MAX_STEPS];
} kiln_kernel_spec;

bool kiln_kernel_spec_equal(const kiln_kernel_spec *a, const kiln_kernel_spec *b);

/* Adds the spec's -D options to `text`, with a space after each. */
void kiln_kernel_spec_defines(const kiln_kernel_spec *spec, kiln_text *text);

/* Compiled kernels, in memory and in a folder. It owns them, and threads may share it. */
typedef struct kiln_kernel_cache kiln_kernel_cache;
typedef struct kiln_kernel kiln_kernel;

/* Files go in `folder`/kernels. With a NULL folder, kernels are kept in memory only. */
kiln_status kiln_kernel_cache_create(const char *folder, kiln_kernel_cache **cache);
void kiln_kernel_cache_destroy(kiln_kernel_cache *cache);

/* How many kernels this cache has had to compile. */
KILN_PRIVATE int64_t kiln_kernel_cache_compiles(const kiln_kernel_cache *cache);

/* Finds or compiles a kernel. It needs no GPU. */
kiln_status kiln_kernel_get(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, int arch, kiln_kernel **kernel);

/* Machine code, and the hash of all that it was compiled from. */
typedef struct {
  kiln_hash key;
  const char *data;
  size_t size;
} kiln_code;

kiln_code kiln_kernel_code(const kiln_kernel *kernel);

/* Gives the kernel, with a copy of `code` if it had none, provided that the code is this spec's. Otherwise NULL. */
kiln_status kiln_kernel_adopt(kiln_kernel_cache *cache, const kiln_kernel_spec *spec, int arch, kiln_code code,
                              kiln_kernel **kernel);

/* Notes that something could not be written to the cache's folder, and gives the first such reason. With NULL it only
 * asks. The warning comes once, in a step of its own, so that the hook runs on the caller's thread. */
const char *kiln_kernel_cache_unsaved(kiln_kernel_cache *cache, const char *reason);
void kiln_kernel_cache_warn(kiln_kernel_cache *cache);

/* What the compiler printed: warnings, registers and spills. */
const char *kiln_kernel_log(const kiln_kernel *kernel);

/* Both need `device` to have been entered, and a kernel must be loaded on a device before it is launched there. */
kiln_status kiln_kernel_load(kiln_kernel *kernel, int device);
kiln_status kiln_kernel_launch(const kiln_kernel *kernel, int64_t blocks, const void *params, void *stream);

#endif
