/* What the tests of operations share: making a call from its words, setting and reading values, and running it. */
#ifndef KILN_TESTS_OPS_FIXTURE_H
#define KILN_TESTS_OPS_FIXTURE_H

#include "support/expect.h"

#include "base/integer.h"
#include "dispatch/reference.h"
#include "kiln/kiln.h"

/* Each test has a context of its own, and a tier: calls are made on its device, and run by the best operator up to it.
 */
extern kiln_context *context;
extern kiln_tier tier;
extern int device;

extern kiln_tier tiers[];
int set_up(void **state);
int tear_down(void **state);

#define ON_TIER(test, tier, label) \
  { #test " (" label ")", test, set_up, tear_down, &tiers[tier] }
#define ON_THE_CPU(test) ON_TIER(test, KILN_TIER_CPU, "cpu")
#define ON_A_GPU(test) ON_TIER(test, KILN_TIER_TUNED, "gpu")
#define ON_EVERY_TIER(test) ON_THE_CPU(test), ON_TIER(test, KILN_TIER_GENERAL, "general"), ON_A_GPU(test)

/* The test's device. It skips the test if there is none. */
const kiln_target *target(void);
void needs_hopper(void);
bool is_simulated(void);

/* From words such as "gemm M=3 bias=fp32". What these two give lasts until the test ends. */
kiln_sample *sample_of(const char *format, ...) KILN_PRINTF(1);
const double *values_of(const kiln_tensor *tensor); /* in row-major order */

kiln_recipe recipe_of(const char *words);
kiln_tensor *tensor_of(kiln_sample *sample, const char *field);

/* A list of numbers, as the two arguments `values` and `count`. */
#define VALUES(...) (const double[]){__VA_ARGS__}, KILN_COUNT(((const double[]){__VA_ARGS__}))

/* Sets the elements in row-major order, going round the `count` values. */
void set_values(const kiln_tensor *tensor, const double *values, int64_t count);
#define SET(tensor, ...) set_values(tensor, VALUES(__VA_ARGS__))

/* Fails unless the elements are within `atol` of the `count` values, taken the same way. */
void expect_values(const kiln_tensor *tensor, double atol, const double *values, int64_t count);
#define EXPECT(tensor, atol, ...) expect_values(tensor, atol, VALUES(__VA_ARGS__))
void expect_alike(const kiln_tensor *tensor, const kiln_tensor *other, double atol);

/* Runs the sample's arguments as they are now, and waits. */
void run(kiln_sample *sample);

/* Fails unless the outputs of a sample made from `words` are right, and nothing else of it has changed. */
void expect_correct(const kiln_sample *sample, const char *words);

/* Makes a sample from these words, runs it, and expects it to be correct. */
kiln_sample *run_correctly(const char *format, ...) KILN_PRINTF(1);

/* Fails unless the call is refused as invalid, with `message` in its explanation. */
void expect_invalid(const char *words, const char *message);

/* Fails unless the latest call's own family and its children's, without repeats, are these. */
void expect_families(const char *expected, const char *change);

#endif
