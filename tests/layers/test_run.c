/* `kiln run`, as a user calls it, on the default device. */
#define _POSIX_C_SOURCE 200809L
#include "layers/folder.h"
#include "layers/state.h"

#include <sys/wait.h>

enum { LENGTH = 3, WIDTH = 8, COUNT = LENGTH * WIDTH };

static char printed[4096];

/* Gives the exit code, and leaves both output streams in `printed`. */
static int run(const char *arguments) {
  char line[1024];
  snprintf(line, sizeof line, "\"$KILN_COMMAND\" run %s 2>&1", arguments);
  FILE *output = popen(line, "r"); /* NOLINT(cert-env33-c): the arguments are literals */
  if (!output) abort();
  printed[fread(printed, 1, sizeof printed - 1, output)] = '\0';
  int status = pclose(output);
  assert_true(WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void assert_printed(const char *words) {
  if (!strstr(printed, words)) fail_msg("\"%s\" lacks \"%s\"", printed, words);
}

static void assert_saved(const char *name, const char *shape, const double *expected) {
  kiln_state saved = {0};
  kiln_fetched fetched;
  OK(kiln_state_open("y", &saved));
  const kiln_entry *entry = kiln_state_find(&saved, name);
  assert_non_null(entry);
  OK(kiln_entry_fetch(entry, NULL, &fetched));
  assert_string_equal(kiln_tensor_shape_text(&fetched.tensor).text, shape);
  for (int64_t i = 0; i < kiln_tensor_elements(&fetched.tensor); i++)
    assert_true(fabs(kiln_tensor_get(&fetched.tensor, i) - expected[i]) < 2e-5);
  free(fetched.memory);
  kiln_state_close(&saved);
}

static void prints_the_likeliest_token(void **state) {
  (void)state;
  make(GPT2, GPT2_CONFIG(""));
  const float *tokens = stack_data(&weights, "wte.weight"), *positions = stack_data(&weights, "wpe.weight");
  const int ids[LENGTH] = {4, 10, 0}, vocabulary = GPT2.vocabulary;
  double x[COUNT], logits[COUNT * 2] = {0};
  for (int i = 0; i < COUNT; i++) x[i] = tokens[ids[i / WIDTH] * WIDTH + i % WIDTH] + positions[i];
  stack_reference(&weights, x, (bool[]){true, true, true}, LENGTH);
  for (int i = 0; i < LENGTH * vocabulary; i++)
    for (int k = 0; k < WIDTH; k++) logits[i] += x[i / vocabulary * WIDTH + k] * tokens[i % vocabulary * WIDTH + k];
  const double *last = logits + (LENGTH - 1) * vocabulary;
  int best = 0;
  for (int id = 0; id < vocabulary; id++) best = last[id] > last[best] ? id : best;

  char text[64];
  snprintf(text, sizeof text, "{\"\\u0120winner\": %d}", best);
  write_text("vocab.json", text);
  assert_int_equal(run(". --tokens 4,10,0 --top 1 --precision ieee --logits -o y"), 0);
  assert_printed("\" winner\"\n");
  assert_saved("logits", "1 x 3 x 11", logits);
}

static void runs_a_file_of_tensors(void **state) {
  (void)state;
  make(OWN, NULL);
  float x[COUNT];
  double expected[COUNT];
  bool valid[LENGTH] = {true, false, true};
  for (int i = 0; i < COUNT; i++) expected[i] = x[i] = (float)uniform(&weights.seed);
  stack_reference(&weights, expected, valid, LENGTH);
  const kiln_tensor inputs[] = {kiln_tensor_view(x, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){1, LENGTH, WIDTH}),
                                kiln_tensor_view(valid, KILN_BOOL, KILN_CPU, 2, (int64_t[]){1, LENGTH})};
  OK(kiln_safetensors_write("x", (const char *[]){"x", "mask"}, inputs, 2));
  assert_int_equal(run(WEIGHTS " --heads 2 --causal true --precision ieee --input x -o y"), 0);
  assert_saved("out", "1 x 3 x 8", expected);
}

static void says_what_is_wrong(void **state) {
  (void)state;
  make(GPT2, GPT2_CONFIG(""));
  const char *const cases[][2] = {
      {"--tokens 1", "needs a model's folder"},
      {".", "either --tokens or --input"},
      {". --input x", "needs -o"},
      {". --tokens 1,,2", "--tokens"},
      {". --tokens 1,11", "token id 11 at index 1 is out of range"},
      {". --input " WEIGHTS " -o y", "the inputs are named x, ids, mask and type_ids"},
      {"nowhere --tokens 1", "nowhere"},
  };
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    assert_int_equal(run(cases[i][0]), 1);
    assert_printed(cases[i][1]);
  }
  assert_int_equal(run("--help"), 0);
  assert_printed("--tokens");
}

int main(void) {
  const struct CMUnitTest tests[] = {TEST(prints_the_likeliest_token), TEST(runs_a_file_of_tensors),
                                     TEST(says_what_is_wrong)};
  if (setenv("KILN_COMMAND", KILN_COMMAND, 0) != 0) return 1;
  return cmocka_run_group_tests(tests, NULL, NULL);
}
