#include "measure/gate.h"

#include "base/system.h"
#include "device/memory.h"
#include "measure/gate_params.cuh"
#include "measure/timer.h"

enum { L2_COVER = 2, FILL_BLOCKS_PER_SM = 8 };

static const double clock_reading_seconds = 5e-6, empty_budget = 5e-3;

static const kiln_kernel_spec gate_kernel = {.file = "measure/gate.cu", .entry = "gate", .threads = 256};

kiln_status kiln_gate_open(kiln_gate *gate, kiln_kernel_cache *kernels, int device, void *stream, bool cold) {
  *gate = (kiln_gate){.device = device, .stream = stream, .cold = cold};
  KILN_TRY(kiln_target_of_device(device, &gate->target));
  KILN_TRY(kiln_kernel_get(kernels, &gate_kernel, gate->target->arch, &gate->kernel));
  KILN_TRY(kiln_kernel_load(gate->kernel, device));
  KILN_TRY(kiln_pool_allocate(NULL, device, sizeof(clock_reading), stream, &gate->reading));
  for (int i = 0; i < KILN_GATE_CALLS; i++) {
    KILN_TRY(KILN_CUDA(cuEventCreate, &gate->starts[i], 0));
    KILN_TRY(KILN_CUDA(cuEventCreate, &gate->stops[i], 0));
  }
  if (!cold) return KILN_OK;
  size_t bytes = L2_COVER * gate->target->l2_bytes;
  KILN_TRY(kiln_allocate(device, bytes, &gate->zeros));
  return KILN_CUDA(cuMemsetD8Async, gate->zeros, 0, bytes, stream);
}

void kiln_gate_close(kiln_gate *gate) {
  for (int i = 0; i < KILN_GATE_CALLS; i++) {
    if (gate->starts[i]) kiln_driver.cuEventDestroy(gate->starts[i]);
    if (gate->stops[i]) kiln_driver.cuEventDestroy(gate->stops[i]);
  }
  if (gate->reading) kiln_pool_release(NULL, gate->device, gate->reading, gate->stream);
  kiln_free(gate->device, gate->zeros);
}

static kiln_status enqueue_wait(const kiln_gate *gate, double seconds) {
  gate_params params = {.nanoseconds = (u64)(seconds * 1e9), .reading = gate->reading};
  return kiln_kernel_launch(gate->kernel, 1, &params, gate->stream);
}

static kiln_status enqueue_flush(const kiln_gate *gate) {
  gate_params params = {gate->zeros, L2_COVER * gate->target->l2_bytes / SECTOR_BYTES, 0, gate->reading};
  return kiln_kernel_launch(gate->kernel, (int64_t)FILL_BLOCKS_PER_SM * gate->target->sm_count, &params, gate->stream);
}

static kiln_status enqueue_empty(void *gate, int set, void *stream) {
  (void)set;
  return kiln_kernel_launch(((const kiln_gate *)gate)->kernel, 1, &(gate_params){0}, stream);
}

kiln_status kiln_gate_empty_call(void *gate) { return enqueue_empty(gate, 0, ((const kiln_gate *)gate)->stream); }

kiln_status kiln_gate_empty_seconds(kiln_gate *gate, double *seconds) {
  kiln_contender empty = {.enqueue = enqueue_empty, .data = gate};
  kiln_status status = kiln_time((kiln_timer){.device = gate->device, .sets = 1, .budget = empty_budget}, &empty, 1);
  *seconds = empty.seconds.median;
  return status;
}

static kiln_status enqueue_burst(const kiln_gate *gate, const kiln_burst *burst, kiln_passage *passage) {
  double start = kiln_seconds();
  KILN_TRY(enqueue_wait(gate, burst->hold));
  if (burst->lead_in) KILN_TRY(burst->call(burst->data));
  for (int i = 0; i < burst->calls; i++) {
    if (gate->cold) KILN_TRY(enqueue_flush(gate));
    KILN_TRY(KILN_CUDA(cuEventRecord, gate->starts[i], gate->stream));
    double called = kiln_seconds();
    KILN_TRY(burst->call(burst->data));
    passage->host_seconds += (kiln_seconds() - called) / burst->calls;
    KILN_TRY(KILN_CUDA(cuEventRecord, gate->stops[i], gate->stream));
  }
  passage->queue_seconds = kiln_seconds() - start;
  return enqueue_wait(gate, clock_reading_seconds);
}

kiln_status kiln_gate_time(const kiln_gate *gate, const kiln_burst *burst, kiln_passage *passage) {
  *passage = (kiln_passage){0};
  /* Lines that a contender pinned in L2 would outlast the flush, and crowd out its rivals'. A GPU that cannot pin lines
   * refuses. */
  kiln_driver.cuCtxResetPersistingL2Cache();
  KILN_TRY(enqueue_burst(gate, burst, passage));
  KILN_TRY(KILN_CUDA(cuStreamSynchronize, gate->stream));
  /* Work that was left on another stream must not run into the next burst. */
  double finished = kiln_seconds();
  KILN_TRY(kiln_driver_status(kiln_driver.cuCtxSynchronize(), "cuCtxSynchronize"));
  passage->stray_seconds = kiln_seconds() - finished;

  clock_reading reading;
  KILN_TRY(kiln_copy(&reading, KILN_CPU, gate->reading, gate->device, sizeof reading, gate->stream));
  passage->hertz = 1e9 * (double)reading.cycles / (double)reading.nanoseconds;
  for (int i = 0; i < burst->calls; i++) {
    float milliseconds = 0;
    KILN_TRY(KILN_CUDA(cuEventElapsedTime, &milliseconds, gate->starts[i], gate->stops[i]));
    passage->seconds += 1e-3 * milliseconds / burst->calls;
  }
  return KILN_OK;
}

kiln_status kiln_hold_stream(kiln_kernel_cache *kernels, int device, void *stream, double seconds) {
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_gate gate;
  kiln_status status = kiln_gate_open(&gate, kernels, device, stream, false);
  if (status == KILN_OK) status = enqueue_wait(&gate, seconds);
  kiln_gate_close(&gate);
  kiln_device_leave(visit);
  return status;
}
