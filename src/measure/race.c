#include "measure/race.h"

#include "base/system.h"
#include "measure/gate.h"
#include "measure/statistics.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_HOST_CALLS = 1000, SERIES = 3, RETAKES = 3, PROBES = 3 };

static const double sample_seconds = 5e-4; /* what a sample's calls should come to, on the busier of host and GPU */
static const double hold_slack = 1.25, least_hold = 50e-6, probe_hold = 1e-3, longest_hold = 0.1;
static const double settled_share = 0.02, settled_seconds = 0.1, longest_warm_up = 1;
static const double throttled_share = 0.9;
static const double least_stray_seconds = 25e-6; /* beyond what waiting for an idle GPU takes */

typedef struct {
  kiln_runner *runner;
  kiln_burst burst;
  double usual_hertz;
  double *host_seconds, *hertz, *stray_seconds; /* SERIES of them, with a value for each sample */
} lane;

typedef struct {
  const kiln_race *race;
  kiln_gate *gate; /* NULL on the CPU */
  lane *lanes;     /* on a GPU, the last is the empty kernel's */
  int count;
} track;

static bool running(const lane *l) { return !l->runner->error[0]; }

static void retire_on_failure(lane *l, kiln_status status) {
  if (status != KILN_OK) snprintf(l->runner->error, sizeof l->runner->error, "%s", kiln_last_error());
}

static kiln_status report(const track *t, int rounds) {
  return t->race->progress ? t->race->progress(t->race->data, rounds) : KILN_OK;
}

static kiln_status pass(const track *t, const lane *l, kiln_passage *passage) {
  if (t->gate) return kiln_gate_time(t->gate, &l->burst, passage);
  *passage = (kiln_passage){0};
  const kiln_runner *runner = l->runner;
  if (runner->time) {
    KILN_TRY(runner->time(runner->data, l->burst.calls, &passage->seconds));
  } else {
    double start = kiln_seconds();
    for (int i = 0; i < l->burst.calls; i++) KILN_TRY(runner->call(runner->data));
    passage->seconds = kiln_seconds() - start;
  }
  passage->seconds /= l->burst.calls;
  return KILN_OK;
}

/* A call waits for the GPU if the host is late however long the stream is held. */
static kiln_status probe_waiting(const track *t, lane *l, double queue_seconds) {
  l->runner->waits = true;
  for (int i = 0; i < PROBES && l->runner->waits; i++) {
    kiln_passage passage;
    l->burst.hold = fmin(2 * queue_seconds, longest_hold) + probe_hold * (1 << 2 * i);
    KILN_TRY(pass(t, l, &passage));
    l->runner->waits = passage.queue_seconds >= l->burst.hold;
  }
  return KILN_OK;
}

/* Chooses the calls in a sample, and a first hold. */
static kiln_status size_burst(const track *t, lane *l) {
  double seconds = INFINITY, queue_seconds = INFINITY;
  for (int i = 0; i < PROBES && (i == 0 || seconds < longest_hold); i++) {
    kiln_passage passage;
    KILN_TRY(pass(t, l, &passage));
    seconds = fmin(seconds, passage.seconds), queue_seconds = fmin(queue_seconds, passage.queue_seconds);
  }
  if (t->gate) KILN_TRY(probe_waiting(t, l, queue_seconds));
  double calls = sample_seconds / fmax(fmax(seconds, queue_seconds), 1e-9);
  l->burst.calls = l->runner->waits ? 1 : (int)fmax(1, fmin(calls, t->gate ? KILN_GATE_CALLS : MAX_HOST_CALLS));
  l->burst.lead_in = l->burst.calls > 1;
  l->burst.hold = fmin(hold_slack * queue_seconds * (l->burst.calls + l->burst.lead_in), longest_hold) + least_hold;
  return KILN_OK;
}

/* Says whether the host was late. The hold follows its pace: up at once, and down slowly. */
static bool adjust_hold(lane *l, const kiln_passage *passage) {
  if (l->runner->waits) return false;
  double held = l->burst.hold, wanted = fmin(hold_slack * passage->queue_seconds, longest_hold) + least_hold;
  l->burst.hold = wanted > held ? fmin(wanted, 2 * held) : 0.9 * held + 0.1 * wanted;
  return passage->queue_seconds > held;
}

static kiln_status warm_up(const track *t) {
  double start = kiln_seconds(), steady_since = start, steady_hertz = 0;
  for (int64_t round = 1;; round++) {
    KILN_TRY(report(t, 0));
    bool enough_calls = true;
    double hertz = 0;
    for (lane *l = t->lanes; l < t->lanes + t->count; l++) {
      kiln_passage passage = {0};
      if (running(l)) retire_on_failure(l, pass(t, l, &passage));
      if (!running(l)) continue;
      adjust_hold(l, &passage);
      l->usual_hertz = passage.hertz;
      hertz = fmax(hertz, passage.hertz);
      enough_calls &= round * l->burst.calls >= t->race->warm_up_calls;
    }
    double now = kiln_seconds();
    if (fabs(hertz - steady_hertz) > settled_share * steady_hertz) steady_hertz = hertz, steady_since = now;
    if (enough_calls && (now - steady_since > settled_seconds || now - start > longest_warm_up)) return KILN_OK;
  }
}

/* A clock that stays low through every retake is the usual one from then on. */
static kiln_status take_sample(const track *t, lane *l, int round) {
  kiln_passage passage;
  for (int retakes = 0;; retakes++) {
    KILN_TRY(pass(t, l, &passage));
    bool late = adjust_hold(l, &passage), throttled = passage.hertz < throttled_share * l->usual_hertz;
    if (retakes == RETAKES) l->usual_hertz = passage.hertz;
    if (retakes == RETAKES || !(late || throttled)) break;
    l->runner->dropped++;
  }
  l->usual_hertz += 0.1 * (passage.hertz - l->usual_hertz);
  l->runner->seconds[round] = passage.seconds;
  l->host_seconds[round] = l->runner->waits ? 0 : passage.host_seconds;
  l->hertz[round] = passage.hertz;
  l->stray_seconds[round] = passage.stray_seconds;
  return KILN_OK;
}

static kiln_status take_turns(const track *t) {
  for (lane *l = t->lanes; l < t->lanes + t->count; l++) retire_on_failure(l, size_burst(t, l));
  KILN_TRY(warm_up(t));
  for (int round = 0; round < t->race->samples; round++) {
    KILN_TRY(report(t, round));
    for (int turn = 0; turn < t->count; turn++) {
      /* Forwards and backwards by turns, so that none always follows the same rival. */
      lane *l = &t->lanes[round % 2 ? t->count - 1 - turn : turn];
      if (running(l)) retire_on_failure(l, take_sample(t, l, round));
    }
  }
  for (lane *l = t->lanes; l < t->lanes + t->count; l++) {
    l->runner->host_seconds = kiln_summarize(l->host_seconds, t->race->samples).median;
    l->runner->hertz = kiln_summarize(l->hertz, t->race->samples).median;
  }
  return report(t, t->race->samples);
}

static kiln_status remove_event_cost(const track *t) {
  const kiln_runner *empty = t->lanes[t->count - 1].runner;
  if (empty->error[0]) return KILN_FAIL(KILN_DEVICE_ERROR, "%s", empty->error);
  double alone = 0, between_events = kiln_summarize(empty->seconds, t->race->samples).median;
  KILN_TRY(kiln_gate_empty_seconds(t->gate, &alone));
  double cost = between_events - alone, least = alone / 4;
  for (lane *l = t->lanes; l < t->lanes + t->count - 1; l++) {
    int empty_samples = 0;
    for (double *seconds = l->runner->seconds; seconds < l->runner->seconds + t->race->samples; seconds++) {
      *seconds = fmax(*seconds - cost, least);
      empty_samples += *seconds == least;
    }
    l->runner->idle = 2 * empty_samples > t->race->samples;
  }
  return KILN_OK;
}

static void find_strays(const track *t) {
  double usual = kiln_summarize(t->lanes[t->count - 1].stray_seconds, t->race->samples).median;
  for (lane *l = t->lanes; l < t->lanes + t->count - 1; l++) {
    kiln_distribution waits = kiln_distribution_of(l->stray_seconds, t->race->samples);
    l->runner->strays = t->race->samples > 1 && waits.p10 > usual + least_stray_seconds;
  }
}

static kiln_status watch_utilization(const track *t) {
  for (lane *l = t->lanes; l < t->lanes + t->count - 1; l++) {
    kiln_runner *runner = l->runner;
    if (!running(l)) continue;
    retire_on_failure(
        l, kiln_nvml_watch(t->race->device, t->race->stream, runner->call, runner->data, &runner->utilization));
    KILN_TRY(report(t, t->race->samples));
  }
  return KILN_OK;
}

static kiln_status run_on_gpu(const track *t) {
  const kiln_race *race = t->race;
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(race->device, &visit));
  kiln_status status = kiln_gate_open(t->gate, race->kernels, race->device, race->stream, race->cold);
  if (status == KILN_OK) status = take_turns(t);
  if (status == KILN_OK) status = remove_event_cost(t);
  if (status == KILN_OK) find_strays(t);
  if (status == KILN_OK && race->utilization) status = watch_utilization(t);
  kiln_gate_close(t->gate);
  kiln_device_leave(visit);
  return status;
}

kiln_status kiln_race_run(const kiln_race *race, kiln_runner *runners, int count) {
  bool on_gpu = race->device != KILN_CPU;
  if (race->samples < 1 || race->samples > KILN_MAX_SAMPLES)
    return KILN_FAIL(KILN_INVALID, "a race takes from 1 to %d samples, not %d", KILN_MAX_SAMPLES, race->samples);
  if (race->cold && !on_gpu) return KILN_FAIL(KILN_INVALID, "only a CUDA GPU can be measured with a cold cache");

  kiln_gate gate;
  size_t samples = race->samples;
  double *series = calloc((1 + SERIES * ((size_t)count + 1)) * samples, sizeof *series);
  track t = {race, on_gpu ? &gate : NULL, calloc((size_t)count + 1, sizeof(lane)), count + on_gpu};
  kiln_runner empty = {.call = kiln_gate_empty_call, .data = &gate, .seconds = series};
  kiln_status status = series && t.lanes ? KILN_OK : KILN_NO_MEMORY();
  for (int i = 0; i < t.count && status == KILN_OK; i++) {
    kiln_runner *runner = i < count ? &runners[i] : &empty;
    t.lanes[i] = (lane){.runner = runner,
                        .burst = {.call = runner->call, .data = runner->data, .calls = 1},
                        .host_seconds = series + (SERIES * i + 1) * samples,
                        .hertz = series + (SERIES * i + 2) * samples,
                        .stray_seconds = series + (SERIES * i + 3) * samples};
  }
  if (status == KILN_OK) status = on_gpu ? run_on_gpu(&t) : take_turns(&t);
  free(t.lanes);
  free(series);
  return status;
}
