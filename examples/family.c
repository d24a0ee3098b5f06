/* Adds a family of kernels to Kiln: a vector add whose knobs are the block size and the elements per thread.
 * Kiln checks each configuration, times them beside its own, and from then on tunes among all of them.
 *
 *     cc family.c -lkiln -o family && ./family [ELEMENTS]
 */
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>

enum { MAX_OPERATORS = 64, SKIPPED = 77 };

static const char source[] = "#include \"ptx/thread.cuh\"\n"
                             "typedef struct { const float *a, *b; float *out; i64 count; } my_params;\n"
                             "KERNEL(my_add, my_params) {\n"
                             "  i64 first = (i64)block_index() * BLOCK_SIZE * ELEMENTS_PER_THREAD + thread_index();\n"
                             "  UNROLL for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {\n"
                             "    i64 at = first + i * BLOCK_SIZE;\n"
                             "    if (at < params.count) params.out[at] = params.a[at] + params.b[at];\n"
                             "  }\n"
                             "}\n";

typedef struct {
  const void *a, *b;
  void *out;
  int64_t count;
} my_params;

static const char *const knobs[] = {"block_size", "elements_per_thread"};
static const int32_t configs[][2] = {{128, 1}, {128, 4}, {256, 2}, {256, 8}};

static int is_vector(const kiln_tensor *tensor) {
  return tensor->dtype == KILN_FLOAT32 && tensor->rank == 1 && tensor->strides[0] == 1;
}

static const char *declines(void *user, const kiln_header *args, const int32_t *config) {
  (void)user, (void)config;
  const kiln_add_args *add = (const kiln_add_args *)args;
  return is_vector(&add->a) && is_vector(&add->b) && is_vector(&add->out) ? NULL : "it needs dense float32 vectors";
}

static kiln_status run(void *user, kiln_job *job, const kiln_header *args, const int32_t *config) {
  (void)user;
  const kiln_add_args *add = (const kiln_add_args *)args;
  my_params params = {add->a.data, add->b.data, add->out.data, add->a.shape[0]};
  int64_t per_block = (int64_t)config[0] * config[1];
  return kiln_job_launch_own(job, (params.count + per_block - 1) / per_block, config[0], 0, &params);
}

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_last_error());
  exit(EXIT_FAILURE);
}

static void register_family(kiln_context *context) {
  kiln_family_definition family;
  kiln_family_definition_init(&family, sizeof family);
  family.name = "my_add";
  family.operation = KILN_OP_ADD;
  family.source = source;
  family.knobs = knobs, family.knob_count = 2;
  family.configs = configs[0], family.config_count = sizeof configs / sizeof *configs;
  family.declines = declines;
  family.run = run;
  check(kiln_family_register(context, &family));
}

int main(int argc, char **argv) {
  int64_t count = argc > 1 ? strtoll(argv[1], NULL, 10) : 1 << 24;
  if (kiln_gpu_count() == 0) {
    fprintf(stderr, "%s\n", kiln_last_error());
    return SKIPPED;
  }
  kiln_context *context = NULL;
  check(kiln_context_create(NULL, &context));
  register_family(context);

  /* Finding and timing operators takes only a call's shapes. */
  kiln_add_args add;
  check(kiln_args_init(&add.header, KILN_OP_ADD, sizeof add));
  add.a = add.b = add.out = kiln_tensor_view(NULL, KILN_FLOAT32, 0, 1, &count);
  kiln_query query;
  kiln_query_init(&query, sizeof query);
  query.args = &add.header;
  const kiln_operator *operators[MAX_OPERATORS];
  int32_t found = 0;
  check(kiln_operators_find(context, &query, operators, MAX_OPERATORS, &found));
  if (found > MAX_OPERATORS) found = MAX_OPERATORS;

  double seconds[MAX_OPERATORS];
  for (int32_t i = 0; i < found; i++)
    if (kiln_operator_metadata(operators[i], "design.block_size")) check(kiln_operator_check(operators[i], 0, 0));
  check(kiln_operators_benchmark(operators, found, &add.header, NULL, seconds, NULL));
  for (int32_t i = 0; i < found; i++)
    printf("%10.2f us  %s\n", seconds[i] * 1e6, kiln_operator_metadata(operators[i], "name"));

  /* kiln_run() now has the new family among its candidates. */
  check(kiln_allocate(0, kiln_tensor_bytes(&add.a), &add.a.data));
  add.b.data = add.out.data = add.a.data;
  check(kiln_run(context, &add.header, NULL));
  check(kiln_synchronize(0, NULL));
  kiln_free(0, add.a.data);
  kiln_context_destroy(context);
  return EXIT_SUCCESS;
}
