/* The public operator interface, and families of one's own. */
#include "dispatch/store.h"

#include "registry/registry.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FOUND = 256, BLOCK = 32 };

static const kiln_operator *found[MAX_FOUND];

static int32_t of_family(void *family, const kiln_operator *op) {
  return strcmp(kiln_operator_metadata(op, "family"), family) == 0;
}

/* The members of `given` count, and not its header. */
static int find(kiln_query given) {
  kiln_query query;
  int32_t count = 0;
  kiln_query_init(&query, sizeof query);
  given.header = query.header;
  assert_ok(kiln_operators_find(context, &given, found, MAX_FOUND, &count));
  return count;
}

static const kiln_operator *first_of(const char *family, const kiln_call *call, const char *target_name) {
  assert_true(find((kiln_query){.target = target_name,
                                .args = &call->args.header,
                                .options = &call->options,
                                .filter = of_family,
                                .user = (void *)family}) > 0);
  return found[0];
}

/* On the CPU, with no memory. */
static kiln_call call_of(const char *words) {
  kiln_recipe recipe = recipe_of(words);
  kiln_call call;
  assert_ok(kiln_recipe_bind(&recipe, KILN_CPU, NULL, NULL, &call));
  return call;
}

/* ---- Finding ---- */

static void a_query_narrows_by_operation_target_arguments_and_epilogue(void **state) {
  (void)state;
  int32_t all = 0;
  assert_ok(kiln_operators_find(context, NULL, NULL, 0, &all));
  int products = find((kiln_query){.operation = KILN_OP_GEMM});
  assert_in_range(products, 10, all - 1);
  assert_int_equal(find((kiln_query){.operation = KILN_OP_GEMM, .target = "cpu"}), 1);
  assert_string_equal(kiln_operator_metadata(found[0], "name"), "gemm_cpu");

  kiln_call odd = call_of("add N=100 a=strided");
  assert_int_equal(find((kiln_query){.target = "sm_90", .args = &odd.args.header}), 1);
  assert_string_equal(kiln_operator_metadata(found[0], "tier"), "general");

  const char *const gelu[] = {"bias=fp32", "activation=gelu", NULL}, *const spaced[] = {"b=strided", NULL};
  assert_true(
      find((kiln_query){.operation = KILN_OP_GEMM, .epilogue = gelu, .filter = of_family, .user = "gemm_sm90"}) > 0);
  assert_int_equal(
      find((kiln_query){.operation = KILN_OP_GEMM, .epilogue = spaced, .filter = of_family, .user = "gemm_sm90"}), 0);

  kiln_query query;
  kiln_query_init(&query, sizeof query);
  query.operation = KILN_OP_GEMM, query.epilogue = (const char *const[]){"activation=cubic", NULL};
  assert_fails(kiln_operators_find(context, &query, NULL, 0, &all), KILN_INVALID, "activation=cubic");
  query.target = "sm_1";
  assert_fails(kiln_operators_find(context, &query, NULL, 0, &all), KILN_INVALID, "sm_1");
}

static void metadata_says_what_an_operator_accepts(void **state) {
  (void)state;
  kiln_call call = call_of("gemm");
  const kiln_operator *op = first_of("gemm_sm90", &call, "sm_90");
  static const char *const expected[][2] = {
      {"targets", "sm_90"},    {"accumulator", "float32"},    {"a.alignment", "16"},
      {"a.divisibility", "8"}, {"a.dtypes", "bfloat16"},      {"a.strides", "dense"},
      {"epilogue", "bias"},    {"activation.values", "gelu"}, {"design.instruction", "wgmma"},
      {"design.tile_m", ""},   {"design.stages", ""},         {"design.cluster", ""}};
  for (int i = 0; i < KILN_COUNT(expected); i++) {
    if (!kiln_operator_metadata(op, expected[i][0])) fail_msg("there is no %s", expected[i][0]);
    expect_text(kiln_operator_metadata(op, expected[i][0]), expected[i][1]);
  }
  assert_null(strstr(kiln_operator_metadata(op, "a.strides"), "strided"));
  assert_null(kiln_operator_metadata(op, "colour"));

  op = first_of("gemm_general", &call, "sm_80");
  assert_string_equal(kiln_operator_metadata(op, "a.alignment"), "2");
  assert_string_equal(kiln_operator_metadata(op, "a.divisibility"), "1");
  int keys = 0;
  for (; kiln_operator_key(op, keys); keys++) assert_non_null(kiln_operator_metadata(op, kiln_operator_key(op, keys)));
  assert_true(keys > 10);
}

static void supports_gives_its_reason(void **state) {
  (void)state;
  kiln_call dense = call_of("add N=100"), odd = call_of("add N=100 a=misaligned"), other = call_of("gemm");
  const kiln_operator *op = first_of("add_vector", &dense, "sm_80");
  assert_ok(kiln_operator_supports(op, &dense.args.header, NULL, "sm_80"));
  assert_fails(kiln_operator_supports(op, &odd.args.header, NULL, "sm_80"), KILN_UNSUPPORTED, "16-byte");
  assert_fails(kiln_operator_supports(op, &dense.args.header, NULL, NULL), KILN_UNSUPPORTED, "another kind of device");
  assert_fails(kiln_operator_supports(op, &other.args.header, NULL, "sm_80"), KILN_UNSUPPORTED, "is for add, not gemm");
}

/* ---- Artifacts ---- */

static const char product[] = "gemm M=24 N=64 K=64 dtype=fp32";

static void run_with_workspace(const kiln_operator *op, kiln_artifact *artifact, kiln_sample *sample) {
  uint64_t size = 0;
  assert_ok(kiln_artifact_workspace(artifact, &sample->call.args.header, &sample->call.options, &size, NULL, NULL));
  assert_ok(kiln_sample_set_workspace(sample, size));
  assert_ok(kiln_operator_run(op, artifact, &sample->call.args.header, &sample->call.options, 0));
  assert_ok(kiln_sample_verify(sample, UINT64_MAX));
}

/* These two are run as processes of their own. */
static void compile_and_save(void **state) {
  (void)state;
  kiln_call call = call_of(product);
  kiln_artifact *artifact = NULL;
  uint64_t size = 0;
  call.options.precision = KILN_PRECISION_FP16;
  assert_ok(kiln_operator_compile(first_of("gemm_repack", &call, "sm_90"), &call.args.header, &call.options, "sm_90",
                                  &artifact));
  assert_ok(kiln_artifact_workspace(artifact, &call.args.header, &call.options, &size, NULL, NULL));
  assert_true(size > 0);
  assert_ok(kiln_artifact_save(artifact, "saved"));
  kiln_artifact_destroy(artifact);
}

static void open_and_run(void **state) {
  (void)state;
  static const char longer[] = "gemm M=200 N=64 K=64 dtype=fp32";
  kiln_sample *sample = sample_of(longer);
  kiln_options *options = &sample->call.options;
  kiln_artifact *artifact = NULL;
  options->precision = KILN_PRECISION_BF16;
  assert_fails(kiln_artifact_open(context, "saved", &sample->call.args.header, options, &artifact), KILN_STALE,
               "NVRTC");
  options->precision = KILN_PRECISION_FP16;
  assert_ok(kiln_artifact_open(context, "saved", &sample->call.args.header, options, &artifact));
  run_with_workspace(kiln_artifact_operator(artifact), artifact, sample);
  expect_correct(sample, longer);
  kiln_artifact_destroy(artifact);
}

static void an_artifact_is_made_with_no_gpu_and_runs_with_no_nvrtc(void **state) {
  (void)state;
  needs_hopper();
  shell(0, "KILN_DRIVER_LIBRARY=/nonexistent \"$SELF\" compile_and_save");
  expect_text(shell(0, "KILN_NVRTC_LIBRARY=/nonexistent KILN_CACHE_DIR=empty \"$SELF\" open_and_run"), "PASSED  ] 1");
}

static void a_file_is_refused_if_damaged_and_rebuilt_if_it_can_be(void **state) {
  (void)state;
  needs_hopper();
  compile_and_save(NULL);
  kiln_sample *sample = sample_of(product);
  const kiln_header *args = &sample->call.args.header;
  kiln_artifact *artifact = NULL;
  sample->call.options.precision = KILN_PRECISION_BF16;
  static const char *const damage[] = {"head -c 0", "head -c 20", "head -c 4000", "tr 9 8"};
  for (int i = 0; i < KILN_COUNT(damage); i++) {
    shell(0, "%s < saved > damaged", damage[i]);
    assert_fails(kiln_artifact_open(context, "damaged", args, &sample->call.options, &artifact), KILN_INVALID,
                 "damaged: ");
  }
  kiln_call on_cpu = call_of(product);
  assert_fails(kiln_artifact_open(context, "saved", &on_cpu.args.header, NULL, &artifact), KILN_STALE,
               "it is for sm_90");
  assert_ok(kiln_artifact_open(context, "saved", args, &sample->call.options, &artifact));
  run_with_workspace(kiln_artifact_operator(artifact), artifact, sample);
  expect_correct(sample, product);
  kiln_artifact_destroy(artifact);
}

static void an_artifact_of_another_operator_target_or_dtype_is_an_error(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100"), *halves = sample_of("add N=100 dtype=fp16");
  const kiln_header *args = &sample->call.args.header;
  const kiln_operator *op = first_of("add_vector", &sample->call, NULL), *other = found[1];
  kiln_artifact *artifact = NULL, *foreign = NULL;
  assert_ok(kiln_operator_compile(op, args, NULL, NULL, &artifact));
  assert_ok(kiln_operator_compile(op, args, NULL, target()->arch == 75 ? "sm_80" : "sm_75", &foreign));
  assert_fails(kiln_operator_run(other, artifact, args, NULL, 0), KILN_STALE, "the artifact is for add_vector");
  assert_fails(kiln_operator_run(op, foreign, args, NULL, KILN_ASSUME_SUPPORTED_ARGS), KILN_STALE,
               "the tensors are on sm_");
  assert_fails(kiln_operator_run(op, artifact, &halves->call.args.header, NULL, 0), KILN_STALE, "other arguments");
  assert_ok(kiln_operator_run(op, artifact, args, NULL, KILN_ASSUME_SUPPORTED_ARGS));
  expect_correct(sample, "add N=100");
  kiln_artifact_destroy(artifact), kiln_artifact_destroy(foreign);
}

/* ---- A family of one's own: an add that goes through its workspace, and adds its zeroed word as well ---- */

static const char source[] = "#include \"ptx/thread.cuh\"\n"
                             "typedef struct { const float *a, *b; float *out, *staged, *zero; i64 count; } own;\n"
                             "KERNEL(own_add, own) {\n"
                             "  i64 at = (i64)block_index() * THREADS + thread_index();\n"
                             "  if (at >= params.count + OVERRUN) return;\n"
                             "  if (at >= params.count) { params.out[at] = 0; return; }\n"
                             "  params.staged[at] = params.a[at] + *params.zero + (float)SKEW / 1000;\n"
                             "  params.out[at] = params.staged[at] + params.b[at];\n"
                             "}\n";

static int asked;

static const char *declines(void *user, const kiln_header *args, const int32_t *config) {
  (void)config;
  const kiln_add_args *add = (const kiln_add_args *)args;
  ++*(int *)user;
  bool dense = kiln_tensor_dense(&add->a) && kiln_tensor_dense(&add->b) && kiln_tensor_dense(&add->out);
  return dense && add->a.dtype == KILN_FLOAT32 ? NULL : "it needs dense float32";
}

static kiln_status launch(void *user, kiln_job *job, const kiln_header *args, const int32_t *config) {
  (void)user, (void)config;
  const kiln_add_args *add = (const kiln_add_args *)args;
  int64_t count = kiln_tensor_elements(&add->a);
  struct {
    void *a, *b, *out, *staged, *zero;
    int64_t count;
  } params = {add->a.data, add->b.data, add->out.data, kiln_job_workspace(job, 4 * count), kiln_job_zeroed(job, 4),
              count};
  return kiln_job_launch_own(job, count / BLOCK + 1, BLOCK, 0, &params);
}

enum { RIGHT, SKEWED, OVERRUNNING };

static kiln_family_definition definition(int first, int count) {
  static const char *const knobs[] = {"skew", "overrun"};
  static const int32_t configs[][2] = {[RIGHT] = {0, 0}, [SKEWED] = {1, 0}, [OVERRUNNING] = {0, 1}};
  kiln_family_definition family;
  kiln_family_definition_init(&family, sizeof family);
  family.name = "own_add", family.operation = KILN_OP_ADD, family.source = source;
  family.knobs = knobs, family.knob_count = 2, family.configs = configs[first], family.config_count = count;
  family.declines = declines, family.run = launch, family.user = &asked;
  return family;
}

static void add_family(int first, int count) {
  kiln_family_definition family = definition(first, count);
  assert_ok(kiln_family_register(context, &family));
}

/* Kiln's own tuned family declines it. */
static const char misaligned[] = "add N=100 dtype=fp32 a=misaligned";

static void a_family_is_checked_and_benchmarked(void **state) {
  (void)state;
  kiln_sample *sample = sample_of(misaligned);
  add_family(RIGHT, 3);
  first_of("own_add", &sample->call, NULL);
  assert_ok(kiln_operator_check(found[RIGHT], device, 0));
  assert_fails(kiln_operator_check(found[SKEWED], device, 0), KILN_INVALID,
               "own_add skew=1 overrun=0 fails on \"add N=");
  assert_fails(kiln_operator_check(found[OVERRUNNING], device, 0), KILN_INVALID, "past the end of out");
  double seconds = 0, error = 1;
  assert_ok(kiln_operators_benchmark(found, 1, &sample->call.args.header, NULL, &seconds, &error));
  assert_true(seconds > 0 && error < 1e-6);
  assert_fails(kiln_operators_benchmark(found, 2, &sample->call.args.header, NULL, NULL, NULL), KILN_INVALID, "skew=1");
}

static void families_that_share_a_source_each_run_their_own_kernel(void **state) {
  (void)state;
  char *both = kiln_format("%sKERNEL(own_idle, own) {}\n", source);
  const kiln_call *call = &sample_of(misaligned)->call;
  kiln_family_definition family = definition(RIGHT, 1);
  family.source = both;
  assert_ok(kiln_family_register(context, &family));
  family.name = "own_idle";
  assert_ok(kiln_family_register(context, &family));
  free(both);
  assert_ok(kiln_operator_check(first_of("own_add", call, NULL), device, 0));
  assert_fails(kiln_operator_check(first_of("own_idle", call, NULL), device, 0), KILN_INVALID, "against add_cpu");
}

static void a_family_is_used_only_where_it_is_measured_to_be_right(void **state) {
  (void)state;
  kiln_sample *sample = sample_of(misaligned);
  add_family(SKEWED, 2);
  assert_string_equal(run_in(sample, KILN_TUNE_STATIC).family->name, "add_general");
  assert_string_equal(run_in(sample, KILN_TUNE_TUNED).family->name, "add_general");
  expect_text(warnings(), "own_add skew=1 overrun=0 is not used");
  assert_int_equal(context->sweeps, 1);
}

static void a_new_or_changed_family_reopens_the_contest(void **state) {
  (void)state;
  static const char words[] = "add N=100 dtype=fp32";
  kiln_sample *sample = sample_of(words);
  run_in(sample, KILN_TUNE_TUNED);
  add_family(RIGHT, 1);
  run_in(sample, KILN_TUNE_TUNED);
  expect_correct(sample, words);
  assert_int_equal(context->sweeps, 2);
  expect_text(shell(0, "cat cache/winners/*/*/*"), "\"operator\": \"own_add skew=0 overrun=0\"");
  for (int configs = 1; configs <= 2; configs++) {
    restart(NULL);
    add_family(RIGHT, configs);
    run_in(sample, KILN_TUNE_TUNED);
    assert_int_equal(context->sweeps, configs - 1);
  }
}

static void a_workspace_has_a_size_an_alignment_and_leading_zeros(void **state) {
  (void)state;
  kiln_sample *sample = sample_of(misaligned);
  const kiln_header *args = &sample->call.args.header;
  kiln_options *options = &sample->call.options;
  kiln_artifact *artifact = NULL;
  uint64_t size = 0, alignment = 0, zeroed = 0;
  add_family(RIGHT, 1);
  const kiln_operator *op = first_of("own_add", &sample->call, NULL);
  assert_ok(kiln_operator_compile(op, args, NULL, NULL, &artifact));
  assert_ok(kiln_artifact_workspace(artifact, args, NULL, &size, &alignment, &zeroed));
  assert_true(zeroed >= 4 && size >= zeroed + 400 && alignment == 256);
  assert_fails(kiln_operator_run(op, artifact, args, NULL, 0), KILN_INVALID, "the workspace has 0 bytes");
  assert_ok(kiln_sample_set_workspace(sample, size - 1));
  assert_fails(kiln_operator_run(op, artifact, args, options, KILN_ASSUME_SUPPORTED_ARGS), KILN_INVALID,
               "the call needs");
  options->workspace = (char *)options->workspace + 4, options->workspace_size = size;
  assert_fails(kiln_operator_run(op, artifact, args, options, 0), KILN_INVALID, "not aligned");

  run_with_workspace(op, artifact, sample);
  expect_correct(sample, misaligned);

  /* A promise is taken at its word, and a sample's workspace starts out as NaN. */
  options->workspace_zeroed = zeroed;
  run_with_workspace(op, artifact, sample);
  EXPECT(tensor_of(sample, "out"), 0, NAN);
  assert_ok(kiln_artifact_initialize_workspace(artifact, args, options));
  int before = asked;
  assert_ok(kiln_operator_run(op, artifact, args, options, KILN_ASSUME_SUPPORTED_ARGS));
  assert_int_equal(asked, before);
  expect_correct(sample, misaligned);
  kiln_artifact_destroy(artifact);
}

static void a_bad_definition_is_refused(void **state) {
  (void)state;
  kiln_family_definition family = definition(RIGHT, 1);
  family.name = "add_vector";
  assert_fails(kiln_family_register(context, &family), KILN_INVALID, "already a family");
  family.name = "../own -DX";
  assert_fails(kiln_family_register(context, &family), KILN_INVALID, "must be an identifier");
  family = definition(RIGHT, 0);
  assert_fails(kiln_family_register(context, &family), KILN_INVALID, "configurations");
  family = definition(RIGHT, 1), family.knobs = (const char *const[]){"threads", "x"};
  assert_fails(kiln_family_register(context, &family), KILN_INVALID, "THREADS would be defined twice");

  kiln_call call = call_of(misaligned);
  kiln_artifact *artifact = NULL;
  family = definition(RIGHT, 1), family.source = "this is no kernel";
  assert_ok(kiln_family_register(context, &family));
  assert_fails(kiln_operator_compile(first_of("own_add", &call, "sm_90"), &call.args.header, NULL, "sm_90", &artifact),
               KILN_COMPILE_ERROR, "own_add");
}

int main(int argc, char **argv) {
  const struct CMUnitTest halves[] = {ON_A_GPU(compile_and_save), ON_A_GPU(open_and_run)};
  if (argc > 1) return _cmocka_run_group_tests(argv[1], &halves[strcmp(argv[1], "open_and_run") == 0], 1, NULL, NULL);
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(a_query_narrows_by_operation_target_arguments_and_epilogue),
      WITH_A_STORE(metadata_says_what_an_operator_accepts),
      WITH_A_STORE(supports_gives_its_reason),
      WITH_A_STORE(an_artifact_is_made_with_no_gpu_and_runs_with_no_nvrtc),
      WITH_A_STORE(a_file_is_refused_if_damaged_and_rebuilt_if_it_can_be),
      WITH_A_STORE(an_artifact_of_another_operator_target_or_dtype_is_an_error),
      WITH_A_STORE(a_family_is_checked_and_benchmarked),
      WITH_A_STORE(families_that_share_a_source_each_run_their_own_kernel),
      WITH_A_STORE(a_family_is_used_only_where_it_is_measured_to_be_right),
      WITH_A_STORE(a_new_or_changed_family_reopens_the_contest),
      WITH_A_STORE(a_workspace_has_a_size_an_alignment_and_leading_zeros),
      WITH_A_STORE(a_bad_definition_is_refused),
  };
  return run_with_stores(tests, KILN_COUNT(tests));
}
