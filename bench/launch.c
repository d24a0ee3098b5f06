/* The host's time for a warm kiln_run(), beside that of handing the driver the very same launch. It prints a line of
 * JSON for each call given, such as "add N=1024". */
#include "base/system.h"
#include "device/driver.h"
#include "dispatch/dispatch.h"
#include "measure/statistics.h"
#include "operator/sample.h"
#include "registry/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A burst is short enough that the driver's queue never fills. Its calls take turns at several sets of addresses. */
enum { BURST = 100, ROUNDS = 101, SETS = 4 };

static cu_result (*launch)(const cu_launch_config *, cu_kernel, void **, void **);
static double bare_seconds;

/* It stands in for the driver's function, where the launch's parameters are at hand. */
static cu_result launch_a_burst(const cu_launch_config *config, cu_kernel kernel, void **parameters, void **extra) {
  cu_result result = 0;
  double start = kiln_seconds();
  for (int i = 0; i < BURST && !result; i++) result = launch(config, kernel, parameters, extra);
  bare_seconds += (kiln_seconds() - start) / BURST;
  return result;
}

typedef struct {
  double repeated[ROUNDS], fresh[ROUNDS], bare[ROUNDS];
} samples;

static kiln_status time_burst(kiln_context *context, const kiln_call *calls, double *seconds) {
  KILN_TRY(kiln_synchronize(0, calls->options.stream));
  double start = kiln_seconds();
  for (int i = 0; i < BURST; i++) KILN_TRY(kiln_run(context, &calls[i % SETS].args.header, &calls->options));
  *seconds = (kiln_seconds() - start) / BURST;
  return KILN_OK;
}

static kiln_status take_turns(kiln_context *context, const kiln_sample *sample, samples *times) {
  const kiln_call *call = &sample->call;
  kiln_call calls[SETS], fresh[SETS];
  for (int set = 0; set < SETS; set++) {
    kiln_sample_call(sample, set, &calls[set]);
    /* Arguments of a later version's size are not remembered, so they cost what shapes not seen lately do. */
    fresh[set] = calls[set];
    if (call->operation->args_size + sizeof(int64_t) > sizeof call->args)
      return KILN_FAIL(KILN_UNSUPPORTED, "%s's arguments leave no room to grow", call->operation->name);
    memset(fresh[set].args.bytes + call->operation->args_size, 0, sizeof(int64_t));
    fresh[set].args.header.size += sizeof(int64_t);
  }
  launch = kiln_driver.cuLaunchKernelEx;
  for (int round = 0; round < ROUNDS; round++) {
    KILN_TRY(time_burst(context, calls, &times->repeated[round]));
    KILN_TRY(time_burst(context, fresh, &times->fresh[round]));
    KILN_TRY(kiln_synchronize(0, call->options.stream));
    kiln_driver.cuLaunchKernelEx = launch_a_burst, bare_seconds = 0;
    kiln_status status = kiln_run(context, &call->args.header, &call->options);
    kiln_driver.cuLaunchKernelEx = launch, times->bare[round] = bare_seconds;
    KILN_TRY(status);
  }
  return kiln_synchronize(0, call->options.stream);
}

static double microseconds(double *seconds) { return kiln_summarize(seconds, ROUNDS).median * 1e6; }

static kiln_status measure(kiln_context *context, void *stream, char *line) {
  char *words = line + strcspn(line, " ");
  if (*words) *words++ = '\0';
  const kiln_operation *operation = kiln_operation_named(line);
  if (!operation) return KILN_FAIL(KILN_INVALID, "there is no operation '%s'", line);
  kiln_recipe recipe;
  kiln_sample *sample = NULL;
  samples times;
  KILN_TRY(kiln_recipe_parse_line(&recipe, operation, words));
  KILN_TRY(kiln_sample_create(&recipe, (kiln_sample_settings){.sets = SETS}, &sample));
  sample->call.options.stream = stream;
  kiln_status status = kiln_synchronize(0, NULL);
  if (status == KILN_OK) status = take_turns(context, sample, &times);
  if (status == KILN_OK)
    printf("{\"name\": \"%s\", \"kiln_us\": %.3f, \"new_shape_us\": %.3f, \"bare_us\": %.3f}\n", operation->name,
           microseconds(times.repeated), microseconds(times.fresh), microseconds(times.bare));
  kiln_sample_destroy(sample);
  return status;
}

int main(int argc, char **argv) {
  kiln_context *context = NULL;
  kiln_visit visit;
  void *stream = NULL;
  kiln_status status = kiln_device_enter(0, &visit);
  if (status == KILN_OK) status = KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  if (status == KILN_OK) status = kiln_context_create(NULL, &context);
  for (int i = 1; i < argc && status == KILN_OK; i++) status = measure(context, stream, argv[i]);
  if (status != KILN_OK) fprintf(stderr, "%s\n", kiln_last_error());
  kiln_context_destroy(context);
  return status == KILN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
