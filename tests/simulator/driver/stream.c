/* Streams, the rules of capturing them, and events. */
#include "driver/driver.h"

#include <pthread.h>
#include <time.h>

enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL };
enum { PER_THREAD_STREAM = 2 }; /* the handles below it are the legacy default stream */

typedef struct gpu_stream {
  struct gpu_stream *next;
  int device;
  bool blocking; /* it is ordered with the legacy default stream */
  cu_graph capture;
  int capture_mode;
  pthread_t capturer;
  bool ruined;
} gpu_stream;

static gpu_stream *streams;
static _Thread_local int thread_mode = CAPTURE_GLOBAL;

/* Gives NULL for a default stream. */
static cu_result find_stream(void *handle, gpu_stream **found) {
  int device = 0;
  *found = NULL;
  if ((uintptr_t)handle <= PER_THREAD_STREAM) return current_device(&device);
  for (*found = streams; *found; *found = (*found)->next)
    if (*found == handle) return 0;
  return refuse(CU_ERROR_INVALID_HANDLE, "%p is not a stream", handle);
}

/* The same, for a stream that is about to be given work or waited for. */
static cu_result use_stream(void *handle, gpu_stream **found) {
  TRY(find_stream(handle, found));
  for (gpu_stream *other = streams; other && (uintptr_t)handle < PER_THREAD_STREAM; other = other->next) {
    if (!other->capture || !other->blocking) continue;
    other->ruined = true;
    return refuse(CU_ERROR_CAPTURE_IMPLICIT, "the default stream is used while a blocking stream is being captured");
  }
  return 0;
}

cu_result stream_submit(void *stream, stream_work work) {
  LOCKED;
  gpu_stream *found = NULL;
  TRY(use_stream(stream, &found));
  if (found && work.launch.kernel && work.launch.device != found->device)
    return refuse(CU_ERROR_INVALID_HANDLE, "a kernel for GPU %d is launched on a stream of GPU %d", work.launch.device,
                  found->device);
  if (!found || !found->capture) return work.run(&work);
  if (found->ruined) return refuse(CU_ERROR_CAPTURE_INVALIDATED, "an earlier error has ruined the capture");
  graph_add(found->capture, work);
  return 0;
}

cu_result cuStreamCreate(void **stream, unsigned flags) {
  LOCKED;
  int device = 0;
  TRY(current_device(&device));
  gpu_stream *created = needed(malloc(sizeof *created));
  *created = (gpu_stream){.next = streams, .device = device, .blocking = !(flags & CU_STREAM_NON_BLOCKING)};
  *stream = streams = created;
  return 0;
}

cu_result cuStreamDestroy_v2(void *stream) {
  LOCKED;
  gpu_stream **link = &streams;
  while (*link && *link != stream) link = &(*link)->next;
  gpu_stream *found = *link;
  if (!found) return refuse(CU_ERROR_INVALID_HANDLE, "%p is not a stream that can be destroyed", stream);
  *link = found->next;
  if (found->capture) cuGraphDestroy(found->capture);
  free(found);
  return 0;
}

cu_result cuStreamSynchronize(void *stream) {
  LOCKED;
  gpu_stream *found = NULL;
  TRY(use_stream(stream, &found));
  if (!found || !found->capture) return check_outside_capture("cuStreamSynchronize");
  found->ruined = true;
  return refuse(CU_ERROR_CAPTURE_UNSUPPORTED, "cuStreamSynchronize of a stream that is being captured");
}

cu_result cuCtxSynchronize(void) { return cuStreamSynchronize(NULL); }

cu_result cuCtxResetPersistingL2Cache(void) { return 0; }

/* ---- Capture ---- */

cu_result check_outside_capture(const char *function) {
  LOCKED;
  for (gpu_stream *stream = streams; stream && thread_mode != CU_CAPTURE_RELAXED; stream = stream->next) {
    if (!stream->capture || stream->capture_mode == CU_CAPTURE_RELAXED) continue;
    bool global = stream->capture_mode == CAPTURE_GLOBAL && thread_mode == CAPTURE_GLOBAL;
    if (!global && !pthread_equal(stream->capturer, pthread_self())) continue;
    stream->ruined = true;
    return refuse(CU_ERROR_CAPTURE_UNSUPPORTED, "%s during a capture, by a thread that is not relaxed", function);
  }
  return 0;
}

cu_result cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = thread_mode;
  if (*mode < CAPTURE_GLOBAL || *mode > CU_CAPTURE_RELAXED)
    return refuse(CU_ERROR_INVALID_VALUE, "capture mode %d", *mode);
  thread_mode = *mode;
  *mode = before;
  return 0;
}

cu_result cuStreamIsCapturing(void *stream, int *capturing) {
  LOCKED;
  gpu_stream *found = NULL;
  TRY(find_stream(stream, &found));
  *capturing = found && found->capture ? 1 + found->ruined : 0;
  return 0;
}

cu_result cuStreamBeginCapture_v2(void *stream, int mode) {
  LOCKED;
  gpu_stream *found = NULL;
  TRY(find_stream(stream, &found));
  if (!found) return refuse(CU_ERROR_CAPTURE_UNSUPPORTED, "a default stream cannot be captured");
  if (found->capture) return refuse(CU_ERROR_ILLEGAL_STATE, "the stream is already being captured");
  found->capture = graph_create();
  found->capture_mode = mode;
  found->capturer = pthread_self();
  found->ruined = false;
  return 0;
}

cu_result cuStreamEndCapture(void *stream, cu_graph *graph) {
  LOCKED;
  gpu_stream *found = NULL;
  *graph = NULL;
  TRY(find_stream(stream, &found));
  if (!found || !found->capture) return refuse(CU_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  cu_graph captured = found->capture;
  found->capture = NULL;
  if (found->ruined) {
    cuGraphDestroy(captured);
    return refuse(CU_ERROR_CAPTURE_INVALIDATED, "an earlier error has ruined the capture");
  }
  *graph = captured;
  return 0;
}

/* ---- Events. Their times are the host's, and say nothing about a GPU. ---- */

struct cu_event_ {
  double milliseconds; /* 0 until it is recorded outside a capture */
};

cu_result cuEventCreate(cu_event *event, unsigned flags) {
  int device = 0;
  (void)flags;
  TRY(current_device(&device));
  *event = needed(calloc(1, sizeof **event));
  return 0;
}

cu_result cuEventRecord(cu_event event, void *stream) {
  LOCKED;
  gpu_stream *found = NULL;
  TRY(use_stream(stream, &found));
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  event->milliseconds = found && found->capture ? 0 : (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
  return 0;
}

cu_result cuEventSynchronize(cu_event event) {
  return event ? check_outside_capture("cuEventSynchronize") : refuse(CU_ERROR_INVALID_HANDLE, "the event is NULL");
}

cu_result cuEventElapsedTime(float *milliseconds, cu_event start, cu_event end) {
  LOCKED;
  if (start->milliseconds == 0 || end->milliseconds == 0)
    return refuse(CU_ERROR_INVALID_HANDLE, "an event was never recorded, or was recorded in a capture");
  *milliseconds = (float)(end->milliseconds - start->milliseconds);
  return 0;
}

cu_result cuEventDestroy_v2(cu_event event) {
  if (!event) return refuse(CU_ERROR_INVALID_HANDLE, "the event is NULL");
  free(event);
  return 0;
}
