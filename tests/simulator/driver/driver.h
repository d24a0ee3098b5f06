/* The simulator's driver and compiler. Work runs when it is queued, under one lock. */
#ifndef SIMULATOR_DRIVER_H
#define SIMULATOR_DRIVER_H

#include "base/integer.h"
#include "device/driver.h"
#include "ptx/thread.cuh"

#include <stdio.h>
#include <stdlib.h>

#define DECLARE(name, suffix, parameters) KILN_API cu_result name##suffix parameters;
KILN_DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE

enum {
  CU_ERROR_INVALID_VALUE = 1,
  CU_ERROR_INVALID_DEVICE = 101,
  CU_ERROR_INVALID_IMAGE = 200,
  CU_ERROR_INVALID_CONTEXT = 201,
  CU_ERROR_NO_BINARY = 209,
  CU_ERROR_INVALID_HANDLE = 400,
  CU_ERROR_ILLEGAL_STATE = 401,
  CU_ERROR_NOT_FOUND = 500,
  CU_ERROR_LAUNCH_FAILED = 719,
  CU_ERROR_NOT_SUPPORTED = 801,
  CU_ERROR_CAPTURE_UNSUPPORTED = 900,
  CU_ERROR_CAPTURE_INVALIDATED = 901,
  CU_ERROR_CAPTURE_IMPLICIT = 906,
  CU_ERROR_GRAPH_UPDATE = 910,
};

enum {
  MAX_DEVICES = 8,
  MAX_THREADS = 1024,
  MAX_CLUSTER = 16,
  MAX_SHARED_BYTES = 232448,
  MAX_PARAMS_BYTES = 4096,
  REGISTERS_PER_SM = 65536,
  POISON = 0xFF, /* a NaN in every float format */
};

/* Returns from the calling function unless `call` succeeds. */
#define TRY(call)              \
  do {                         \
    cu_result tried_ = (call); \
    if (tried_) return tried_; \
  } while (0)

/* The simulator does not try to outlive a failure to allocate its own records. */
static inline void *needed(void *memory) {
  if (memory) return memory;
  fputs("simulator: out of host memory\n", stderr);
  abort();
}

/* ---- device.c ---- */

/* Holds the driver's lock until the end of the scope. */
#define LOCKED __attribute__((cleanup(driver_unlock), unused)) int locked_ = driver_lock()
int driver_lock(void);
void driver_unlock(const int *unused);

/* Prints the reason, keeps it for cuGetErrorString(), and gives `result`. */
void explain(cu_result result, const char *format, ...) KILN_PRINTF(2);
#define refuse(result, ...) (explain(result, __VA_ARGS__), (result))

/* What the environment asks the simulator to be. */
typedef struct {
  int devices, arch, sm_count, shared_bytes;
  size_t memory_bytes;
  unsigned seed;
} gpu_pose;
const gpu_pose *pose(void);

cu_result check_device(int device);
cu_result current_device(int *device);

/* ---- memory.c ---- */

typedef struct {
  char *data;
  size_t bytes;
  int device;
  int references; /* one while it is live, and one for each graph node that names it */
  bool live;
} allocation;

/* The live allocation that `pointer` is in, or just beside. */
allocation *allocation_near(const void *pointer);

static inline bool allocation_holds(const allocation *memory, const void *pointer, size_t bytes) {
  size_t offset = (uintptr_t)pointer - (uintptr_t)memory->data;
  return offset <= memory->bytes && bytes <= memory->bytes - offset;
}

void allocation_release(allocation *memory);

/* ---- library.c ---- */

typedef struct cu_library_ {
  void *handle, *code;
  const char *base; /* where it is mapped */
  size_t size;
  struct cu_kernel_ *kernels;
  bool unloaded;
  int references;
} kernel_library;

struct cu_kernel_ {
  struct cu_kernel_ *next;
  kernel_library *library;
  const kernel_entry *entry;
  char *name;
  int shared_limit[MAX_DEVICES];
  bool large_clusters[MAX_DEVICES];
};

typedef struct {
  cu_kernel kernel;
  void *params;
  unsigned blocks;
  int device, threads, cluster, shared_bytes;
  bool starts_early;
} kernel_launch;

bool library_holds(const kernel_library *library, const void *pointer);
void library_release(kernel_library *library);

/* Writes the code to a temporary file. The caller removes it, and frees the path. */
char *library_save(const kernel_library *library);

/* ---- stream.c and graph.c ---- */

/* A piece of work for a stream. Each kind uses the fields that it needs. */
typedef struct stream_work {
  cu_result (*run)(const struct stream_work *work);
  kernel_launch launch;
  void *to;
  const void *from;
  size_t bytes;
  int value;
  allocation *memory;
} stream_work;

/* Runs the work, or adds it to the stream's capture. */
cu_result stream_submit(void *stream, stream_work work);

/* Refuses a call that a capture under way forbids, and ruins that capture. */
cu_result check_outside_capture(const char *function);

cu_graph graph_create(void);
void graph_add(cu_graph graph, stream_work work);

/* ---- tensor_map.c ---- */

enum { MAP_MARK = 0x544D4150, MAP_MAX_RANK = 5 };

/* The content of an encoded tensor map. */
typedef struct {
  char *data;
  u64 unused; /* Kiln may clear a bit of this word, as a workaround for some drivers */
  u64 shape[MAP_MAX_RANK], strides[MAP_MAX_RANK - 1];
  int box[MAP_MAX_RANK];
  int mark, rank, element_bytes, swizzle_bytes;
  bool tf32;
} map_fields;

/* ---- process.c ---- */

/* A name for mkstemp() or mkdtemp(), which the caller frees. */
char *temporary_pattern(void);

/* Runs a command in `folder`, and says whether it succeeded. The caller frees what it printed. */
bool run_program(const char *const *command, const char *folder, char **output);

/* The rest of a file, with a NUL after it. It closes the file, and the caller frees the result. */
char *read_and_close(int descriptor, size_t *size);

/* ---- machine/scheduler.c ---- */

cu_result machine_run(const kernel_launch *launch);

#endif
