/* The CUDA driver, opened on first use and called through one table. The types repeat as much of its ABI as Kiln
 * uses, so that building needs no toolkit. $KILN_DRIVER_LIBRARY names another library to open in its place. */
#ifndef KILN_DEVICE_DRIVER_H
#define KILN_DEVICE_DRIVER_H

#include "base/status.h"

typedef int cu_result; /* 0 is success */
typedef struct cu_context_ *cu_context;
typedef struct cu_library_ *cu_library;
typedef struct cu_kernel_ *cu_kernel;
typedef struct cu_event_ *cu_event;
typedef struct cu_graph_ *cu_graph;
typedef struct cu_graph_exec_ *cu_graph_exec;
typedef struct cu_pool_ *cu_pool;

enum { CU_ERROR_OUT_OF_MEMORY = 2, CU_ERROR_NO_DEVICE = 100 };
enum {
  CU_DEVICE_KILOHERTZ = 13,
  CU_DEVICE_SM_COUNT = 16,
  CU_DEVICE_PCI_BUS = 33,
  CU_DEVICE_PCI_SLOT = 34,
  CU_DEVICE_MEMORY_KILOHERTZ = 36,
  CU_DEVICE_BUS_BITS = 37,
  CU_DEVICE_L2_BYTES = 38,
  CU_DEVICE_PCI_DOMAIN = 50,
  CU_DEVICE_MAJOR = 75,
  CU_DEVICE_MINOR = 76,
  CU_DEVICE_SHARED_BYTES_PER_BLOCK = 97
};
enum { CU_FUNCTION_MAX_DYNAMIC_SHARED = 8, CU_FUNCTION_NON_PORTABLE_CLUSTER = 14 };
enum { CU_LAUNCH_CLUSTER = 4, CU_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6 };
enum { CU_STREAM_NON_BLOCKING = 1, CU_CAPTURE_RELAXED = 2 };
enum { CU_ALLOCATION_PINNED = 1, CU_LOCATION_DEVICE = 1, CU_POOL_RELEASE_THRESHOLD = 4 };
enum { CU_MAP_UINT8 = 0, CU_MAP_FLOAT16 = 6, CU_MAP_FLOAT32 = 7, CU_MAP_BFLOAT16 = 9, CU_MAP_TFLOAT32 = 11 };
enum { CU_SWIZZLE_NONE, CU_SWIZZLE_32, CU_SWIZZLE_64, CU_SWIZZLE_128 };
enum { CU_PROMOTE_128 = 2, CU_PROMOTE_256 = 3 };

typedef struct {
  int id, padding;
  unsigned value[16];
} cu_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  cu_launch_attribute *attributes;
  unsigned attribute_count;
} cu_launch_config;

typedef struct {
  int allocation_type, handle_types, location_type, location_id;
  void *reserved[9];
} cu_pool_properties;

typedef struct {
  int result;
  void *nodes[2];
} cu_update_result;

/* Each entry is: the driver's name, the suffix of the version used, the parameters. */
#define KILN_DRIVER_FUNCTIONS(X)                                                                                    \
  X(cuInit, , (unsigned flags))                                                                                     \
  X(cuDriverGetVersion, , (int *version))                                                                           \
  X(cuGetErrorString, , (cu_result result, const char **text))                                                      \
  X(cuDeviceGetCount, , (int *count))                                                                               \
  X(cuDeviceGetName, , (char *name, int size, int device))                                                          \
  X(cuDeviceGetAttribute, , (int *value, int attribute, int device))                                                \
  X(cuDeviceTotalMem, _v2, (size_t * bytes, int device))                                                            \
  X(cuDevicePrimaryCtxRetain, , (cu_context * context, int device))                                                 \
  X(cuCtxGetCurrent, , (cu_context * context))                                                                      \
  X(cuCtxGetDevice, , (int *device))                                                                                \
  X(cuCtxPushCurrent, _v2, (cu_context context))                                                                    \
  X(cuCtxPopCurrent, _v2, (cu_context * context))                                                                   \
  X(cuCtxSynchronize, , (void))                                                                                     \
  X(cuCtxResetPersistingL2Cache, , (void))                                                                          \
  X(cuMemAlloc, _v2, (void **memory, size_t bytes))                                                                 \
  X(cuMemFree, _v2, (void *memory))                                                                                 \
  X(cuMemPoolCreate, , (cu_pool * pool, const cu_pool_properties *properties))                                      \
  X(cuMemPoolSetAttribute, , (cu_pool pool, int attribute, void *value))                                            \
  X(cuMemAllocFromPoolAsync, , (void **memory, size_t bytes, cu_pool pool, void *stream))                           \
  X(cuMemFreeAsync, , (void *memory, void *stream))                                                                 \
  X(cuMemcpyAsync, , (void *to, const void *from, size_t bytes, void *stream))                                      \
  X(cuMemsetD8Async, , (void *memory, unsigned char value, size_t bytes, void *stream))                             \
  X(cuStreamCreate, , (void **stream, unsigned flags))                                                              \
  X(cuStreamDestroy, _v2, (void *stream))                                                                           \
  X(cuStreamSynchronize, , (void *stream))                                                                          \
  X(cuStreamIsCapturing, , (void *stream, int *capturing))                                                          \
  X(cuStreamBeginCapture, _v2, (void *stream, int mode))                                                            \
  X(cuStreamEndCapture, , (void *stream, cu_graph *graph))                                                          \
  X(cuThreadExchangeStreamCaptureMode, , (int *mode))                                                               \
  X(cuGraphInstantiateWithFlags, , (cu_graph_exec * exec, cu_graph graph, unsigned long long flags))                \
  X(cuGraphExecUpdate, _v2, (cu_graph_exec exec, cu_graph graph, cu_update_result * result))                        \
  X(cuGraphLaunch, , (cu_graph_exec exec, void *stream))                                                            \
  X(cuGraphDestroy, , (cu_graph graph))                                                                             \
  X(cuGraphExecDestroy, , (cu_graph_exec exec))                                                                     \
  X(cuEventCreate, , (cu_event * event, unsigned flags))                                                            \
  X(cuEventRecord, , (cu_event event, void *stream))                                                                \
  X(cuEventSynchronize, , (cu_event event))                                                                         \
  X(cuEventElapsedTime, , (float *milliseconds, cu_event start, cu_event end))                                      \
  X(cuEventDestroy, _v2, (cu_event event))                                                                          \
  X(cuLibraryLoadData, ,                                                                                            \
    (cu_library * library, const void *code, int *jit_options, void **jit_values, unsigned jit_count, int *options, \
     void **values, unsigned count))                                                                                \
  X(cuLibraryUnload, , (cu_library library))                                                                        \
  X(cuLibraryGetKernel, , (cu_kernel * kernel, cu_library library, const char *name))                               \
  X(cuKernelGetFunction, , (void **function, cu_kernel kernel))                                                     \
  X(cuKernelSetAttribute, , (int attribute, int value, cu_kernel kernel, int device))                               \
  X(cuLaunchKernelEx, , (const cu_launch_config *config, cu_kernel kernel, void **parameters, void **extra))        \
  X(cuTensorMapEncodeTiled, ,                                                                                       \
    (void *map, int dtype, unsigned rank, void *address, const uint64_t *shape, const uint64_t *strides,            \
     const uint32_t *box, const uint32_t *element_strides, int interleave, int swizzle, int promotion, int fill))

typedef struct {
#define KILN_MEMBER(name, suffix, parameters) cu_result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  KILN_DRIVER_FUNCTIONS(KILN_MEMBER)
#undef KILN_MEMBER
  int version; /* 13000 for CUDA 13.0 */
} kiln_driver_table;

/* Valid once kiln_driver_open() has succeeded. */
extern kiln_driver_table kiln_driver;

/* On failure the message says what is missing and what to do. */
kiln_status kiln_driver_open(void);

kiln_status kiln_driver_failure(cu_result result, const char *function);

static inline kiln_status kiln_driver_status(cu_result result, const char *function) {
  return result ? kiln_driver_failure(result, function) : KILN_OK;
}

/* Calls a driver function and gives a status: KILN_CUDA(cuStreamSynchronize, stream). */
#define KILN_CUDA(function, ...) kiln_driver_status(kiln_driver.function(__VA_ARGS__), #function)

#endif
