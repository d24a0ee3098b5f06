#include "device/gpu.h"

#include "base/integer.h"
#include "base/map.h"
#include "base/system.h"
#include "base/text.h"
#include "device/driver.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kiln_target typical[] = {
    {.name = "cpu"},
    {"sm_75", 75, 40, 65536, 4 << 20, 16LL << 30, NULL},
    {"sm_80", 80, 108, 166912, 40 << 20, 80LL << 30, NULL},
    {"sm_86", 86, 84, 101376, 6 << 20, 48LL << 30, NULL},
    {"sm_89", 89, 128, 101376, 72 << 20, 24LL << 30, NULL},
    {"sm_90", 90, 132, 232448, 50 << 20, 80LL << 30, NULL},
    {"sm_100", 100, 148, 232448, 126 << 20, 180LL << 30, NULL},
    {"sm_103", 103, 148, 232448, 126 << 20, 268LL << 30, NULL},
    {"sm_120", 120, 170, 101376, 96 << 20, 32LL << 30, NULL},
};

static kiln_once once = KILN_ONCE_INIT;
static kiln_target gpus[KILN_MAX_GPUS];
static int gpu_count, real_archs[KILN_MAX_GPUS];

static kiln_once forced_once = KILN_ONCE_INIT;
static char forced_name[32];

static kiln_mutex primary_mutex = KILN_MUTEX_INIT;
static cu_context primary_contexts[KILN_MAX_GPUS];

int kiln_device_attribute(int device, int which) {
  int value = 0;
  kiln_driver.cuDeviceGetAttribute(&value, which, device);
  return value;
}

/* ---- Standing in for another architecture ---- */

static void read_forced_name(void) {
  const char *name = kiln_environment("KILN_FORCE_ARCH");
  snprintf(forced_name, sizeof forced_name, "%s", name ? name : "");
}

/* NULL if the variable is not set. */
static kiln_status forced_target(const kiln_target **target) {
  *target = NULL;
  kiln_call_once(&forced_once, read_forced_name);
  if (!*forced_name || (kiln_target_named(forced_name, target) == KILN_OK && (*target)->arch)) return KILN_OK;
  *target = NULL;
  return KILN_FAIL(KILN_INVALID, "KILN_FORCE_ARCH is \"%s\"; it must be an architecture such as sm_80", forced_name);
}

kiln_status kiln_forced_arch(int *arch) {
  const kiln_target *forced;
  kiln_status status = forced_target(&forced);
  *arch = forced ? forced->arch : 0;
  return status;
}

/* The kernels for sm_120 use only what sm_90 has, and those from sm_90 to sm_103 use what no other has. */
static bool can_stand_in(int real, int arch) {
  return arch < 90 ? real >= arch : arch == 120 ? real >= 90 : real == arch;
}

static void stand_in(kiln_target *gpu, const kiln_target *forced) {
  if (gpu->arch == forced->arch || !can_stand_in(gpu->arch, forced->arch)) return;
  size_t length = strlen(gpu->name);
  snprintf(gpu->name + length, sizeof gpu->name - length, " as %s", forced->name);
  gpu->arch = forced->arch;
  gpu->shared_bytes = (int)kiln_min(gpu->shared_bytes, forced->shared_bytes);
}

/* Kernels are kept by the architecture that they are chosen for, so all GPUs must need the same machine code. */
static kiln_status check_stand_in(int device) {
  int forced;
  KILN_TRY(kiln_forced_arch(&forced));
  if (!forced || (gpus[device].arch == forced && real_archs[device] == real_archs[0])) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "KILN_FORCE_ARCH is sm_%d, but GPU %d is sm_%d, which %s", forced, device,
                   real_archs[device],
                   real_archs[device] == real_archs[0] ? "lacks some of its instructions" : "GPU 0 is not");
}

int kiln_real_arch(int arch) {
  int forced;
  bool stood_in_for = kiln_forced_arch(&forced) == KILN_OK && forced && forced == arch && kiln_gpu_count() > 0;
  return stood_in_for && gpus[0].arch == arch ? real_archs[0] : arch;
}

/* ---- Targets ---- */

static void describe_gpus(void) {
  const kiln_target *forced;
  forced_target(&forced);
  kiln_driver.cuDeviceGetCount(&gpu_count);
  gpu_count = (int)kiln_min(gpu_count, KILN_MAX_GPUS);
  for (int device = 0; device < gpu_count; device++) {
    size_t memory = 0;
    kiln_driver.cuDeviceTotalMem(&memory, device);
    gpus[device] = (kiln_target){.arch = 10 * kiln_device_attribute(device, CU_DEVICE_MAJOR) +
                                         kiln_device_attribute(device, CU_DEVICE_MINOR),
                                 .sm_count = kiln_device_attribute(device, CU_DEVICE_SM_COUNT),
                                 .shared_bytes = kiln_device_attribute(device, CU_DEVICE_SHARED_BYTES_PER_BLOCK),
                                 .l2_bytes = kiln_device_attribute(device, CU_DEVICE_L2_BYTES),
                                 .memory_bytes = (int64_t)memory};
    kiln_driver.cuDeviceGetName(gpus[device].name, sizeof gpus[device].name - 1, device);
    real_archs[device] = gpus[device].arch;
    if (forced) stand_in(&gpus[device], forced);
  }
}

int32_t kiln_gpu_count(void) {
  if (kiln_driver_open() != KILN_OK) return 0;
  kiln_call_once(&once, describe_gpus);
  if (gpu_count == 0) kiln_set_error("the NVIDIA driver sees no GPU");
  return gpu_count;
}

kiln_status kiln_target_of_device(int device, const kiln_target **target) {
  *target = &typical[0];
  if (device == KILN_CPU) return KILN_OK;
  int count = kiln_gpu_count();
  if (count == 0) return KILN_DEVICE_ERROR;
  if (device < 0 || device >= count)
    return KILN_FAIL(KILN_INVALID, "there is no GPU %d; this process sees %d", device, count);
  *target = &gpus[device];
  return check_stand_in(device);
}

kiln_status kiln_target_named(const char *name, const kiln_target **target) {
  for (*target = typical; *target < typical + KILN_COUNT(typical); ++*target) {
    if (strcmp((*target)->name, name) == 0) return KILN_OK;
  }
  kiln_text known = {0};
  for (int i = 0; i < KILN_COUNT(typical); i++) kiln_text_add(&known, "%s%s", i ? ", " : "", typical[i].name);
  kiln_set_error("there is no target \"%s\"; the targets are %s", name, kiln_text_get(&known));
  free(known.data);
  return KILN_INVALID;
}

kiln_arch_text kiln_arch_name(int arch) {
  kiln_arch_text name = {"cpu"};
  if (arch) snprintf(name.text, sizeof name.text, "sm_%d", arch);
  return name;
}

bool kiln_target_is_here(const kiln_target *target) {
  return (uintptr_t)kiln_target_whole(target) - (uintptr_t)gpus < sizeof gpus;
}

kiln_target_text kiln_target_file_name(const kiln_target *target) {
  kiln_target_text name = {{0}};
  for (size_t i = 0; target->name[i]; i++)
    name.text[i] = isalnum((unsigned char)target->name[i]) ? target->name[i] : '-';
  return name;
}

kiln_status kiln_target_share(const kiln_target *whole, int sm_count, const kiln_target **share) {
  static kiln_mutex mutex = KILN_MUTEX_INIT;
  static kiln_map shares;
  kiln_hash key = kiln_hash_bytes((uintptr_t[]){(uintptr_t)whole, sm_count}, 2 * sizeof(uintptr_t));
  kiln_mutex_lock(&mutex);
  kiln_target *found = kiln_map_get(&shares, key);
  if (!found && (found = malloc(sizeof *found))) {
    *found = *whole;
    found->sm_count = sm_count, found->whole = whole;
    if (kiln_map_put(&shares, key, found) != KILN_OK) free(found), found = NULL;
  }
  kiln_mutex_unlock(&mutex);
  *share = found;
  return found ? KILN_OK : KILN_NO_MEMORY();
}

/* ---- Contexts and streams ---- */

/* It is retained for the life of the process, like the CUDA runtime's. */
static kiln_status primary_context(int device, cu_context *context) {
  kiln_mutex_lock(&primary_mutex);
  kiln_status status =
      primary_contexts[device] ? KILN_OK : KILN_CUDA(cuDevicePrimaryCtxRetain, &primary_contexts[device], device);
  *context = primary_contexts[device];
  kiln_mutex_unlock(&primary_mutex);
  return status;
}

/* Asking for the device of no context would be an error, which debugging tools report. */
static bool is_current(int device) {
  cu_context context = NULL;
  int current;
  kiln_driver.cuCtxGetCurrent(&context);
  return context && kiln_driver.cuCtxGetDevice(&current) == 0 && current == device;
}

kiln_status kiln_device_enter(int device, kiln_visit *visit) {
  *visit = (kiln_visit){0};
  const kiln_target *target;
  KILN_TRY(kiln_target_of_device(device, &target));
  if (device == KILN_CPU || is_current(device)) return KILN_OK;
  cu_context context;
  KILN_TRY(primary_context(device, &context));
  KILN_TRY(KILN_CUDA(cuCtxPushCurrent, context));
  visit->pushed = true;
  return KILN_OK;
}

void kiln_device_leave(kiln_visit visit) {
  cu_context context;
  if (visit.pushed) kiln_driver.cuCtxPopCurrent(&context);
}

bool kiln_stream_capturing(void *stream) {
  int capturing = 0;
  return kiln_driver.cuStreamIsCapturing(stream, &capturing) == 0 && capturing;
}

int kiln_capture_relax(void) {
  int mode = CU_CAPTURE_RELAXED;
  kiln_driver.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

void kiln_capture_restore(int mode) { kiln_driver.cuThreadExchangeStreamCaptureMode(&mode); }

kiln_status kiln_synchronize(int32_t device, void *stream) {
  if (device == KILN_CPU) return KILN_OK;
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_status status = KILN_CUDA(cuStreamSynchronize, stream);
  kiln_device_leave(visit);
  return status;
}
