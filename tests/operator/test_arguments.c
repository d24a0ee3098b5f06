/* What a caller of the public API gets for arguments that are wrong, or that were built against another version. */
#include "support/expect.h"

#include "kiln/kiln.h"

#include <math.h>
#include <string.h>

static kiln_context *context;
static float a[8 * 4], b[4 * 2], out[8 * 2];

static kiln_tensor matrix(void *data, int64_t rows, int64_t columns) {
  return kiln_tensor_view(data, KILN_FLOAT32, KILN_CPU, 2, (int64_t[]){rows, columns});
}

/* Its result is 8 everywhere. */
static kiln_gemm_args valid_gemm(void) {
  for (int i = 0; i < 8 * 4; i++) a[i] = 1, b[i % 8] = 2, out[i % 16] = NAN;
  kiln_gemm_args gemm;
  assert_ok(kiln_args_init(&gemm.header, KILN_OP_GEMM, sizeof gemm));
  gemm.a = matrix(a, 8, 4), gemm.b = matrix(b, 4, 2), gemm.out = matrix(out, 8, 2);
  return gemm;
}

static void expect_refusal(const kiln_header *args, const kiln_options *options, kiln_status status,
                           const char *words) {
  assert_fails(kiln_run(context, args, options), status, words);
  assert_true(isnan(out[0]));
}

#define EXPECT_INVALID(change, words)                        \
  do {                                                       \
    kiln_gemm_args gemm = valid_gemm();                      \
    change;                                                  \
    expect_refusal(&gemm.header, NULL, KILN_INVALID, words); \
  } while (0)

static void a_broken_rule_is_named(void **state) {
  (void)state;
  EXPECT_INVALID(gemm.b = matrix(b, 2, 2), "gemm: a is 8 x 4 but b is 2 x 2; K must agree");
  EXPECT_INVALID(gemm.out = matrix(out, 4, 2), "M must agree");
  EXPECT_INVALID(gemm.b = (kiln_tensor){0}, "b is required");
  EXPECT_INVALID(gemm.a.rank = 1, "its shape must be [(B), M, K]");
  EXPECT_INVALID(gemm.a.rank = 9, "a has rank 9; the limit is 8");
  EXPECT_INVALID(gemm.a.shape[0] = -8, "a size is negative");
  EXPECT_INVALID(gemm.a.strides[0] = INT64_MIN, "more than 2^48 elements");
  EXPECT_INVALID(gemm.a.dtype = 99, "a has no valid dtype");
  EXPECT_INVALID(gemm.a.dtype = KILN_INT32, "a is int32; its dtype must be float32 or");
  EXPECT_INVALID(gemm.b.dtype = KILN_FLOAT16, "their dtypes must agree");
  EXPECT_INVALID(gemm.b.device = 0, "all must be on one");
  EXPECT_INVALID(gemm.activation = 77, "activation is 77");
}

static void bad_memory_is_refused(void **state) {
  (void)state;
  EXPECT_INVALID(gemm.a.data = NULL, "a's data is NULL");
  EXPECT_INVALID(gemm.a.data = (char *)a + 1, "not aligned");
  EXPECT_INVALID(gemm.out.data = a + 4, "out overlaps a");
  EXPECT_INVALID(gemm.out.strides[0] = 0, "overlaps itself");
  EXPECT_INVALID((gemm.c = gemm.out, gemm.c.strides[0] = 1, gemm.c.strides[1] = 8), "without being the very same view");
  assert_int_equal(kiln_allocate(KILN_CPU, 8, NULL), KILN_INVALID);
  kiln_gemm_args valid = valid_gemm();
  assert_int_equal(kiln_workspace_size(context, &valid.header, NULL, NULL), KILN_INVALID);
}

static void structs_must_be_initialised_as_what_they_are(void **state) {
  (void)state;
  EXPECT_INVALID(memset(&gemm.header, 0, sizeof gemm.header), "never initialised");
  kiln_gemm_args gemm = valid_gemm();
  kiln_options options = {0};
  expect_refusal(NULL, NULL, KILN_INVALID, "NULL");
  expect_refusal(&gemm.header, &options, KILN_INVALID, "the options were never initialised");
  expect_refusal(&gemm.header, (const kiln_options *)&gemm, KILN_INVALID, "another struct");
  kiln_options_init(&options, sizeof options);
  options.atol = -1;
  expect_refusal(&gemm.header, &options, KILN_INVALID, "atol is -1");
  assert_int_equal(kiln_args_init(&gemm.header, 9999, sizeof gemm), KILN_INVALID);
}

static void fields_past_an_older_callers_size_take_their_defaults(void **state) {
  (void)state;
  kiln_gemm_args gemm = valid_gemm(), older;
  memset(&older, 0xFF, sizeof older);
  assert_ok(kiln_args_init(&older.header, KILN_OP_GEMM, offsetof(kiln_gemm_args, alpha)));
  assert_true(isnan(older.alpha)); /* still not touched */
  older.a = gemm.a, older.b = gemm.b, older.out = gemm.out;
  assert_ok(kiln_run(context, &older.header, NULL));
  assert_true(out[0] == 8 && out[15] == 8);
}

static void a_newer_caller_may_not_set_what_is_unknown(void **state) {
  (void)state;
  kiln_gemm_args gemm = valid_gemm();
  struct {
    kiln_options known;
    int64_t later;
  } options;
  kiln_options_init(&options.known, sizeof options);
  options.later = 1;
  expect_refusal(&gemm.header, &options.known, KILN_UNSUPPORTED, "does not have");
  options.later = 0;
  assert_ok(kiln_run(context, &gemm.header, &options.known));
  assert_true(out[0] == 8);
}

static void outputs_take_their_shape_from_the_inputs(void **state) {
  (void)state;
  kiln_gemm_args gemm = valid_gemm();
  gemm.a = kiln_tensor_view(a, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){2, 4, 4});
  gemm.out = (kiln_tensor){.dtype = KILN_BFLOAT16};
  assert_ok(kiln_args_shape_outputs(&gemm.header));
  kiln_tensor expected = kiln_tensor_view(NULL, KILN_BFLOAT16, KILN_CPU, 3, (int64_t[]){2, 4, 2});
  assert_memory_equal(&gemm.out, &expected, sizeof expected);
  assert_int_equal(kiln_tensor_bytes(&gemm.out), 32);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_broken_rule_is_named),
      cmocka_unit_test(bad_memory_is_refused),
      cmocka_unit_test(structs_must_be_initialised_as_what_they_are),
      cmocka_unit_test(fields_past_an_older_callers_size_take_their_defaults),
      cmocka_unit_test(a_newer_caller_may_not_set_what_is_unknown),
      cmocka_unit_test(outputs_take_their_shape_from_the_inputs),
  };
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
