/* Each TEST works in an empty folder of its own, where it can save a model. */
#ifndef KILN_TESTS_LAYERS_FOLDER_H
#define KILN_TESTS_LAYERS_FOLDER_H

#include "layers/safetensors.h"
#include "layers/stack.h"

#include <dirent.h>
#include <unistd.h>

#define WEIGHTS "model.safetensors"
#define INDEX WEIGHTS ".index.json"
#define OWN_CONFIG "{\"model_type\": \"kiln\", \"version\": 1, \"heads\": 2, \"causal\": true}"
#define GPT2_CONFIG(more) "{\"model_type\": \"gpt2\", \"n_head\": 2, \"n_embd\": 8, \"vocab_size\": 11" more "}"

static const stack OWN = {.layers = 2, .width = 8, .heads = 2, .ffn_width = 12, .causal = true};
static const stack GPT2 = {.layers = 2, .width = 8, .heads = 2, .ffn_width = 32, .vocabulary = 11, .causal = true};

static char folder[64];
static stack weights;

static inline int set_up(void **state) {
  (void)state;
  snprintf(folder, sizeof folder, "/tmp/kiln-checkpoint-XXXXXX");
  return !mkdtemp(folder) || chdir(folder);
}

static inline int tear_down(void **state) {
  (void)state;
  stack_free(&weights);
  DIR *listing = opendir(".");
  if (!listing) return 1;
  for (const struct dirent *file = readdir(listing); file; file = readdir(listing)) unlink(file->d_name);
  closedir(listing);
  return chdir("/") || rmdir(folder);
}

static inline void write_text(const char *path, const char *text) {
  OK(kiln_file_write(path, &(kiln_bytes){text, strlen(text)}, 1));
}

static inline void save_part(const char *path, int first, int count) {
  OK(kiln_safetensors_write(path, (const char *const *)weights.names + first, weights.tensors + first, count));
}

static inline void save(void) { save_part(WEIGHTS, 0, weights.count); }

static inline void make(stack shape, const char *config) {
  stack_free(&weights);
  weights = shape;
  stack_fill(&weights);
  save();
  if (config) write_text("config.json", config);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

#endif
