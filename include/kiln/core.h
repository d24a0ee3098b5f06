/* Errors, tensors, devices, contexts, and running an operation.
 *
 * Structs that start with a kiln_header are set up by their init function and grow only at the end, so a program
 * built against this header works with every later library. Enumerations are stored in int32_t fields, and a field
 * named `reserved` must stay 0. Every function may be called from any thread. */
#ifndef KILN_CORE_H
#define KILN_CORE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define KILN_API __attribute__((visibility("default")))
#else
#define KILN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". */
KILN_API const char *kiln_version(void);

/* ---- Errors ---- */

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_INVALID = 1,     /* the arguments, or a file's content, break a rule */
  KILN_UNSUPPORTED = 2, /* a valid request that Kiln or this machine cannot serve */
  KILN_OUT_OF_MEMORY = 3,
  KILN_COMPILE_ERROR = 4, /* NVRTC is missing, or rejected a kernel */
  KILN_DEVICE_ERROR = 5,  /* the CUDA driver is missing, or reported a failure */
  KILN_IO_ERROR = 6,
  KILN_STALE = 7 /* something compiled or stored earlier does not fit this call */
} kiln_status;

/* Describes this thread's latest failure. The text lasts until the thread's next call into Kiln. */
KILN_API const char *kiln_last_error(void);

/* Sends warnings to `hook` instead of standard error. NULL restores standard error. */
typedef void (*kiln_warning_hook)(void *user, const char *message);
KILN_API void kiln_set_warning_hook(kiln_warning_hook hook, void *user);

/* ---- Tensors ---- */

typedef enum kiln_dtype {
  KILN_NO_DTYPE = 0,
  KILN_FLOAT32 = 1,
  KILN_FLOAT16 = 2,
  KILN_BFLOAT16 = 3,
  KILN_INT32 = 4,
  KILN_INT64 = 5,
  KILN_BOOL = 6, /* one byte; any value but 0 is true */

  /* Rounding to these saturates: at 448 for E4M3, which has no infinity, and at 57344 for E5M2, which keeps them. */
  KILN_FLOAT8_E4M3 = 7,
  KILN_FLOAT8_E5M2 = 8
} kiln_dtype;

enum {
  KILN_MAX_RANK = 8,
  KILN_CPU = -1 /* a device is KILN_CPU or a CUDA ordinal */
};

/* A borrowed view of memory. All zero means absent. */
typedef struct kiln_tensor {
  void *data;
  int32_t dtype; /* kiln_dtype */
  int32_t device;
  int32_t rank;
  int32_t reserved; /* must be 0 */
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK]; /* in elements */
} kiln_tensor;

/* A dense, row-major view of `data`. */
KILN_API kiln_tensor kiln_tensor_view(void *data, kiln_dtype dtype, int32_t device, int32_t rank, const int64_t *shape);

/* The bytes that a dense tensor of this shape and dtype occupies. */
KILN_API uint64_t kiln_tensor_bytes(const kiln_tensor *tensor);

/* ---- Devices. A stream is a CUstream or cudaStream_t; NULL is the default stream. ---- */

/* The number of GPUs. When it is 0, kiln_last_error() says why. */
KILN_API int32_t kiln_gpu_count(void);

/* Memory on `device`, aligned to 256 bytes. kiln_free() accepts NULL. */
KILN_API kiln_status kiln_allocate(int32_t device, uint64_t bytes, void **memory);
KILN_API void kiln_free(int32_t device, void *memory);

/* Copies bytes between any two devices, in order on `stream`. When either side is the CPU, it waits for the copy. */
KILN_API kiln_status kiln_copy(void *to, int32_t to_device, const void *from, int32_t from_device, uint64_t bytes,
                               void *stream);

/* Waits for the work queued on `stream`. */
KILN_API kiln_status kiln_synchronize(int32_t device, void *stream);

/* ---- Graphs: many calls for the cost of one launch, in a program that does not use CUDA itself ---- */

typedef struct kiln_graph kiln_graph;

/* Queues work on `stream`, and neither waits nor copies to or from the CPU. */
typedef kiln_status (*kiln_enqueue)(void *user, void *stream);

/* Captures what `enqueue` queues, without running it. The graph keeps its addresses, shapes and scalars, so what varies
 * between launches must be in tensors. The CPU has no graphs: there each launch calls `enqueue`, so `user` must last.
 */
KILN_API kiln_status kiln_graph_create(int32_t device, kiln_enqueue enqueue, void *user, kiln_graph **graph);

/* Queues the work on `stream`. One thread at a time may launch a graph. */
KILN_API kiln_status kiln_graph_launch(kiln_graph *graph, void *stream);

/* Accepts NULL. */
KILN_API void kiln_graph_destroy(kiln_graph *graph);

/* ---- Contexts ---- */

/* Written by the init functions, never by the caller. */
typedef struct kiln_header {
  uint32_t magic;
  uint32_t size;
  int32_t kind;
  uint32_t reserved;
} kiln_header;

typedef struct kiln_settings {
  kiln_header header;
  const char *cache_dir; /* NULL: $KILN_CACHE_DIR, else `kiln` in the XDG cache folder */
} kiln_settings;

KILN_API void kiln_settings_init(kiln_settings *settings, size_t size);

/* Holds settings, compiled kernels and choices. Threads and GPUs may share one. Creating it touches no GPU. */
typedef struct kiln_context kiln_context;

/* `settings` may be NULL. */
KILN_API kiln_status kiln_context_create(const kiln_settings *settings, kiln_context **context);

/* Unloads the context's kernels, so its work, and any graph that captured it, must be finished. Accepts NULL. */
KILN_API void kiln_context_destroy(kiln_context *context);

/* Caps the SMs that persistent kernels and the cost model may count on, from the next call on. Grids take whole
 * clusters within it. It may not exceed any GPU's SMs, and 0 lifts it. The getter gives the cap or else the device's
 * SMs. */
KILN_API kiln_status kiln_set_num_sms(kiln_context *context, int32_t count);
KILN_API int32_t kiln_get_num_sms(const kiln_context *context, int32_t device);

/* Stops looking for winners that other processes publish, so that only measuring can change a choice. */
KILN_API void kiln_freeze(kiln_context *context);

/* Adds the GPU calls that the context has seen to a manifest for `kiln tune`, which is made if need be. */
KILN_API kiln_status kiln_save_manifest(kiln_context *context, const char *path);

/* ---- Running an operation ---- */

/* The coarsest format that fp32 operands of a matrix product may be rounded to. Sums are kept in fp32. */
typedef enum kiln_precision {
  KILN_PRECISION_AUTO = 0, /* IEEE fp32, unless a tolerance is given */
  KILN_PRECISION_IEEE = 1,
  KILN_PRECISION_TF32 = 2,
  KILN_PRECISION_FP16 = 3,
  KILN_PRECISION_BF16 = 4
} kiln_precision;

/* What a call may do when no operator has been measured to be the fastest for it. */
typedef enum kiln_tune_mode {
  KILN_TUNE_DEFAULT = 0, /* as $KILN_TUNE_MODE says, and otherwise KILN_TUNE_TUNED */
  KILN_TUNE_TUNED = 1,   /* measure, for each new bucket of token counts */
  KILN_TUNE_RUNNING = 2, /* measure once, and borrow that winner for other token counts */
  KILN_TUNE_STATIC = 3   /* never measure: borrow a winner, or follow the cost model */
} kiln_tune_mode;

typedef enum kiln_determinism {
  KILN_REPEATABLE = 0,      /* an operator gives the same bits for the same call */
  KILN_BATCH_INVARIANT = 1, /* and a row's bits do not depend on the other rows in the call, or on their number */
  KILN_FREE = 2             /* sums may be taken in any order */
} kiln_determinism;

typedef struct kiln_options {
  kiln_header header;
  void *stream;
  int32_t precision;   /* kiln_precision */
  int32_t tune_mode;   /* kiln_tune_mode */
  int32_t determinism; /* kiln_determinism */
  int32_t num_sms;     /* the SMs that persistent kernels may occupy; 0: as kiln_set_num_sms() says */

  /* Each element may be off by max(atol, rtol * |exact|). Both 0 means that no tolerance is given. */
  double atol;
  double rtol;

  /* Scratch memory comes from `workspace` (on the tensors' device, aligned to 256 bytes); else from `allocate`, which
   * must be ordered on `stream` and as aligned; else from Kiln's own pool. Calls that may overlap must not share it. */
  void *workspace;
  uint64_t workspace_size;
  uint64_t workspace_zeroed; /* how many of its first bytes are known to be zero; see kiln_artifact_workspace() */
  kiln_status (*allocate)(void *allocator, int32_t device, uint64_t bytes, void *stream, void **memory);
  void (*release)(void *allocator, int32_t device, void *memory, void *stream);
  void *allocator;
} kiln_options;

KILN_API void kiln_options_init(kiln_options *options, size_t size);

/* Sets the defaults of an argument struct, such as kiln_gemm_args. `operation` is a kiln_op. */
KILN_API kiln_status kiln_args_init(kiln_header *args, int32_t operation, size_t size);

/* Checks the inputs, and makes each output whose rank is 0 and data NULL a dense tensor of the right shape on their
 * device, ready for its `data` to be set. Set an output's dtype first to choose it, or to ask for an optional one. */
KILN_API kiln_status kiln_args_shape_outputs(kiln_header *args);

/* Runs an operation where its tensors are: at once on the CPU, or queued on the options' stream on a GPU.
 * The first call of its kind compiles, and may measure on tensors of its own, which waits for the stream. It may be
 * made inside a CUDA graph capture, where nothing is measured. `options` may be NULL. */
KILN_API kiln_status kiln_run(kiln_context *context, const kiln_header *args, const kiln_options *options);

/* The bytes of scratch memory that kiln_run() needs for this call. It compiles and measures as that would, and reads no
 * tensor's data. */
KILN_API kiln_status kiln_workspace_size(kiln_context *context, const kiln_header *args, const kiln_options *options,
                                         uint64_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
