/* The GPUs that the simulator poses as, their contexts, and errors. */
#include "driver/driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <string.h>

enum { MAX_CONTEXT_DEPTH = 16 };

/* ---- The lock, and errors ---- */

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int driver_lock(void) { return pthread_mutex_lock(&mutex); }

void driver_unlock(const int *unused) {
  (void)unused;
  pthread_mutex_unlock(&mutex);
}

static _Thread_local struct {
  cu_result result;
  char text[KILN_MESSAGE_SIZE];
} latest;

void explain(cu_result result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(latest.text, sizeof latest.text, format, arguments);
  va_end(arguments);
  latest.result = result;
  if (result != CU_ERROR_GRAPH_UPDATE && result != CU_ERROR_NO_DEVICE) fprintf(stderr, "simulator: %s\n", latest.text);
}

cu_result cuGetErrorString(cu_result result, const char **text) {
  *text = result == latest.result ? latest.text : "an error in the simulator";
  return 0;
}

/* ---- The pose ---- */

static gpu_pose posed;

const gpu_pose *pose(void) { return &posed; }

static int usual_shared_bytes(int arch) {
  if (arch < 80) return 65536;
  if (arch == 80 || arch == 87) return 166912;
  return arch >= 90 && arch < 120 ? MAX_SHARED_BYTES : 101376;
}

/* Reads up to `count` numbers with commas between them, and says whether they were all of the text. */
static bool read_numbers(const char *text, long *numbers, int count) {
  for (int i = 0; i < count; i++) {
    char *end = NULL;
    numbers[i] = strtol(text, &end, 10);
    if (end == text || numbers[i] < 0 || numbers[i] > UINT32_MAX) return false;
    if (*end != ',') return !*end;
    text = end + 1;
  }
  return false;
}

static const char *setting(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

cu_result cuInit(unsigned flags) {
  LOCKED;
  if (flags) return refuse(CU_ERROR_INVALID_VALUE, "cuInit takes no flags");
  if (posed.devices) return 0;
  const char *model = setting("KILN_SIMULATOR_GPU", "sm_90");
  long seed = 0, devices = 0, gpu[3] = {0, 4, 0};
  if (!read_numbers(setting("KILN_SIMULATOR_SEED", "0"), &seed, 1))
    return refuse(CU_ERROR_INVALID_VALUE, "KILN_SIMULATOR_SEED must be a number below 2^32");
  if (!read_numbers(setting("KILN_SIMULATOR_GPUS", "1"), &devices, 1) || devices > MAX_DEVICES)
    return refuse(CU_ERROR_INVALID_VALUE, "KILN_SIMULATOR_GPUS must be from 0 to %d", MAX_DEVICES);
  if (strncmp(model, "sm_", 3) != 0 || !read_numbers(model + 3, gpu, 3) || gpu[0] > 999 || gpu[1] < 1 ||
      gpu[1] > 1024 || gpu[2] > MAX_SHARED_BYTES)
    return refuse(CU_ERROR_INVALID_VALUE,
                  "KILN_SIMULATOR_GPU is '%s', not sm_ARCH[,SMS[,SHARED_BYTES]] with up to 1024 SMs and %d bytes",
                  model, MAX_SHARED_BYTES);
  if (!devices) return refuse(CU_ERROR_NO_DEVICE, "no GPU is simulated");
  posed = (gpu_pose){.devices = (int)devices,
                     .arch = (int)gpu[0],
                     .sm_count = (int)gpu[1],
                     .shared_bytes = gpu[2] ? (int)gpu[2] : usual_shared_bytes((int)gpu[0]),
                     .memory_bytes = (size_t)2 << 30,
                     .seed = (unsigned)seed};
  return 0;
}

cu_result check_device(int device) {
  return device >= 0 && device < posed.devices ? 0 : refuse(CU_ERROR_INVALID_DEVICE, "there is no GPU %d", device);
}

cu_result cuDriverGetVersion(int *version) {
  *version = 13000;
  return 0;
}

cu_result cuDeviceGetCount(int *count) {
  *count = posed.devices;
  return 0;
}

cu_result cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "Simulated sm_%d", posed.arch);
  return check_device(device);
}

cu_result cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
  case CU_DEVICE_SM_COUNT: *value = posed.sm_count; break;
  case CU_DEVICE_L2_BYTES: *value = 1 << 20; break;
  case CU_DEVICE_PCI_BUS: *value = device; break;
  case CU_DEVICE_PCI_DOMAIN:
  case CU_DEVICE_PCI_SLOT: *value = 0; break;
  case CU_DEVICE_MAJOR: *value = posed.arch / 10; break;
  case CU_DEVICE_MINOR: *value = posed.arch % 10; break;
  case CU_DEVICE_SHARED_BYTES_PER_BLOCK: *value = posed.shared_bytes; break;
  default: return refuse(CU_ERROR_INVALID_VALUE, "device attribute %d is not simulated", attribute);
  }
  return check_device(device);
}

cu_result cuDeviceTotalMem_v2(size_t *bytes, int device) {
  *bytes = posed.memory_bytes;
  return check_device(device);
}

/* ---- Contexts: one for each device, and a stack of them for each thread ---- */

static struct cu_context_ { int device; } contexts[MAX_DEVICES];

static _Thread_local cu_context current[MAX_CONTEXT_DEPTH];
static _Thread_local int depth;

cu_result cuDevicePrimaryCtxRetain(cu_context *context, int device) {
  LOCKED;
  TRY(check_device(device));
  contexts[device].device = device;
  *context = &contexts[device];
  return 0;
}

/* Callers ask this to learn whether there is a context, so a no is not printed. */
cu_result cuCtxGetCurrent(cu_context *context) {
  *context = depth ? current[depth - 1] : NULL;
  return 0;
}

cu_result cuCtxGetDevice(int *device) {
  if (!depth) return CU_ERROR_INVALID_CONTEXT;
  *device = current[depth - 1]->device;
  return 0;
}

cu_result current_device(int *device) {
  return cuCtxGetDevice(device) ? refuse(CU_ERROR_INVALID_CONTEXT, "this thread has no current context") : 0;
}

cu_result cuCtxPushCurrent_v2(cu_context context) {
  if (!context) return refuse(CU_ERROR_INVALID_CONTEXT, "the context to push is NULL");
  if (depth == MAX_CONTEXT_DEPTH)
    return refuse(CU_ERROR_INVALID_CONTEXT, "%d contexts are pushed and not popped", depth);
  current[depth++] = context;
  return 0;
}

cu_result cuCtxPopCurrent_v2(cu_context *context) {
  if (!depth) return refuse(CU_ERROR_INVALID_CONTEXT, "there is no context to pop");
  depth--;
  if (context) *context = current[depth];
  return 0;
}
