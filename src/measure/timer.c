#include "measure/timer.h"

#include "device/graph.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_CALLS = 512, MIN_ROUNDS = 3, MAX_ROUNDS = 1000, L2_COVER = 4, COLD_COVER = 2, OVERRUN = 4 };

/* The gap between two graphs is a few microseconds, which is under 0.5% of this. */
static const double batch_seconds = 1e-3;
/* A batch this long hides its own launch well enough. */
static const double lead_in_limit = 10e-3;
/* The share of a budget that is spent first on waking the clocks. */
static const double warm_up_share = 0.5;

typedef struct {
  kiln_contender *contender;
  int sets, calls;
  cu_graph_exec graph;
  double latest; /* the batch's seconds */
  double spent;
  bool slow; /* its first call is its only sample */
  int rounds;
  double samples[MAX_ROUNDS];
} batch;

typedef struct {
  kiln_timer timer;
  cu_event start, stop;
} stopwatch;

int kiln_timer_sets(const kiln_target *target, double traffic, double footprint) {
  if (!target->arch) return 1;
  double wanted = ceil(L2_COVER * (double)target->l2_bytes / fmax(traffic, 1));
  double affordable = (double)target->memory_bytes / 4 / fmax(footprint, 1);
  return (int)fmax(1, fmin(fmin(wanted, affordable), MAX_CALLS));
}

bool kiln_timer_cold(const kiln_target *target, double traffic, int sets) {
  return target->arch && traffic * sets >= COLD_COVER * (double)target->l2_bytes;
}

static kiln_status enqueue_batch(void *data, void *stream) {
  const batch *b = data;
  for (int i = 0; i < b->calls; i++) KILN_TRY(b->contender->enqueue(b->contender->data, i % b->sets, stream));
  return KILN_OK;
}

static kiln_status run_on_gpu(const stopwatch *watch, batch *b) {
  if (b->latest > 0 && b->latest < lead_in_limit) KILN_TRY(KILN_CUDA(cuGraphLaunch, b->graph, NULL));
  KILN_TRY(KILN_CUDA(cuEventRecord, watch->start, NULL));
  KILN_TRY(KILN_CUDA(cuGraphLaunch, b->graph, NULL));
  KILN_TRY(KILN_CUDA(cuEventRecord, watch->stop, NULL));
  KILN_TRY(KILN_CUDA(cuEventSynchronize, watch->stop));
  float milliseconds = 0;
  KILN_TRY(KILN_CUDA(cuEventElapsedTime, &milliseconds, watch->start, watch->stop));
  b->latest = milliseconds * 1e-3;
  return KILN_OK;
}

static kiln_status run(const stopwatch *watch, batch *b) {
  double start = kiln_seconds();
  kiln_status status = watch->timer.device == KILN_CPU ? enqueue_batch(b, NULL) : run_on_gpu(watch, b);
  double elapsed = kiln_seconds() - start;
  if (watch->timer.device == KILN_CPU) b->latest = elapsed;
  b->spent += elapsed;
  return status;
}

static kiln_status resize(const stopwatch *watch, batch *b, int calls) {
  b->calls = calls;
  if (watch->timer.device != KILN_CPU) KILN_TRY(kiln_graph_record(&b->graph, enqueue_batch, b));
  return run(watch, b);
}

/* Grows the batch to whole turns through the sets that last long enough. A single call's time is mostly its launch, so
 * this can take a few steps. */
static kiln_status calibrate(const stopwatch *watch, batch *b) {
  KILN_TRY(resize(watch, b, 1));
  b->slow = b->spent > OVERRUN * fmax(watch->timer.budget, lead_in_limit);
  if (b->slow) {
    b->samples[b->rounds++] = b->latest;
    return KILN_OK;
  }
  /* A call that is this long and needs many sets is not waiting for memory, and whole turns would take long. */
  if (b->latest > batch_seconds) KILN_TRY(run(watch, b));
  if (b->latest > batch_seconds && b->sets > 2) b->sets = 2;
  for (;;) {
    double turns = ceil(batch_seconds / fmax(b->latest / b->calls, 1e-9) / b->sets);
    int most_turns = b->sets < MAX_CALLS ? MAX_CALLS / b->sets : 1;
    int calls = (int)fmin(turns, most_turns) * b->sets;
    if (b->calls >= b->sets && calls < 1.5 * b->calls) return KILN_OK;
    KILN_TRY(resize(watch, b, calls));
  }
}

static kiln_status warm_up(const stopwatch *watch, batch *batches, int count) {
  double end = kiln_seconds() + warm_up_share * watch->timer.budget;
  for (int i = 0; i < count; i++)
    while (!batches[i].slow && kiln_seconds() < end) KILN_TRY(run(watch, &batches[i]));
  return KILN_OK;
}

static kiln_status take_turns(const stopwatch *watch, batch *batches, int count) {
  for (int i = 0; i < count; i++) KILN_TRY(calibrate(watch, &batches[i]));
  KILN_TRY(warm_up(watch, batches, count));
  for (int i = 0; i < count; i++) batches[i].spent = 0;

  bool more = true;
  for (int round = 0; more && round < MAX_ROUNDS; round++) {
    more = false;
    for (batch *b = batches; b < batches + count; b++) {
      if (b->slow || (round >= MIN_ROUNDS && b->spent >= watch->timer.budget)) continue;
      KILN_TRY(run(watch, b));
      b->samples[b->rounds++] = b->latest / b->calls;
      more = true;
    }
  }
  for (batch *b = batches; b < batches + count; b++) b->contender->seconds = kiln_summarize(b->samples, b->rounds);
  return KILN_OK;
}

static kiln_status take_turns_on_gpu(stopwatch *watch, batch *batches, int count) {
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(watch->timer.device, &visit));
  kiln_status status = KILN_CUDA(cuEventCreate, &watch->start, 0);
  if (status == KILN_OK) status = KILN_CUDA(cuEventCreate, &watch->stop, 0);
  if (status == KILN_OK) status = take_turns(watch, batches, count);
  for (int i = 0; i < count; i++)
    if (batches[i].graph) kiln_driver.cuGraphExecDestroy(batches[i].graph);
  if (watch->start) kiln_driver.cuEventDestroy(watch->start);
  if (watch->stop) kiln_driver.cuEventDestroy(watch->stop);
  kiln_device_leave(visit);
  return status;
}

kiln_status kiln_time(kiln_timer timer, kiln_contender *contenders, int count) {
  if (count == 0) return KILN_OK;
  batch *batches = calloc(count, sizeof *batches);
  if (!batches) return KILN_NO_MEMORY();
  for (int i = 0; i < count; i++) batches[i].contender = &contenders[i], batches[i].sets = timer.sets;
  stopwatch watch = {.timer = timer};
  kiln_status status =
      timer.device == KILN_CPU ? take_turns(&watch, batches, count) : take_turns_on_gpu(&watch, batches, count);
  free(batches);
  return status;
}
