/* Loading models from files, good and bad. */
#define _POSIX_C_SOURCE 200809L
#include "layers/folder.h"
#include "layers/vocabulary.h"

static kiln_status try_load(const char *path, const kiln_load_options *options) {
  kiln_model *model = NULL;
  kiln_status status = kiln_model_load(path, options, &model);
  assert_true((status == KILN_OK) == (model != NULL));
  kiln_model_destroy(model);
  return status;
}

static void assert_loads_as_the_weights(const char *path, const kiln_load_options *options) {
  enum { LENGTH = 5, COUNT = LENGTH * 8 };
  float x[COUNT];
  double expected[COUNT];
  for (int i = 0; i < COUNT; i++) expected[i] = x[i] = (float)uniform(&weights.seed);
  stack_reference(&weights, expected, (bool[LENGTH]){true, true, true, true, true}, LENGTH);

  kiln_model *model = NULL;
  kiln_context *context = NULL;
  kiln_transformer_args args;
  OK(kiln_model_load(path, options, &model));
  OK(kiln_context_create(NULL, &context));
  OK(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model;
  args.x = args.out = kiln_tensor_view(x, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){1, LENGTH, weights.width});
  OK(kiln_run(context, &args.header, NULL));
  for (int i = 0; i < COUNT; i++) assert_true(fabs(x[i] - expected[i]) < 1e-5);
  kiln_context_destroy(context);
  kiln_model_destroy(model);
}

/* ---- Good files ---- */

static void loads_a_folder_or_a_file(void **state) {
  (void)state;
  make(OWN, NULL);
  kiln_load_options options = stack_options(&weights, KILN_CPU);
  assert_loads_as_the_weights(WEIGHTS, &options);
  REFUSED(try_load(WEIGHTS, NULL), KILN_INVALID, WEIGHTS ": heads is unknown");
  write_text("config.json",
             "\xEF\xBB\xBF{\r\n\"model_type\": \"kiln\",\r\n\"version\": 1, \"heads\": 2, \"causal\": true}\r\n");
  assert_loads_as_the_weights(folder, NULL);
  assert_loads_as_the_weights("./" WEIGHTS, &options);
}

static void loads_half_dtypes(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  kiln_tensor halves[MAX_TENSORS] = {0};
  for (int i = 0; i < weights.count; i++) {
    const kiln_tensor *tensor = &weights.tensors[i];
    kiln_dtype dtype = i % 3 ? KILN_FLOAT16 : KILN_BFLOAT16;
    halves[i] = kiln_tensor_view(zeroed(kiln_tensor_elements(tensor), 2), dtype, KILN_CPU, tensor->rank, tensor->shape);
    for (int64_t j = 0; j < kiln_tensor_elements(tensor); j++) {
      kiln_store(halves[i].data, dtype, j, ((float *)tensor->data)[j]);
      ((float *)tensor->data)[j] = (float)kiln_load(halves[i].data, dtype, j);
    }
  }
  OK(kiln_safetensors_write(WEIGHTS, (const char *const *)weights.names, halves, weights.count));
  for (int i = 0; i < weights.count; i++) free(halves[i].data);
  assert_loads_as_the_weights(".", NULL);
}

static void loads_shards(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  unlink(WEIGHTS);
  REFUSED(try_load(".", NULL), KILN_IO_ERROR, "holds neither");
  kiln_text index = {0};
  for (int i = 0; i < weights.count; i++)
    kiln_text_add(&index, "%s\"%s\": \"%s\"", i ? "," : "{\"weight_map\": {", weights.names[i], i < 9 ? "one" : "two");
  kiln_text_add(&index, "}}");
  write_text(INDEX, index.data);
  free(index.data);
  save_part("one", 0, 9);
  REFUSED(try_load(".", NULL), KILN_IO_ERROR, "./two");
  save_part("two", 8, weights.count - 8);
  REFUSED(try_load(".", NULL), KILN_INVALID, "out_proj.weight twice");
  save_part("two", 9, weights.count - 9);
  assert_loads_as_the_weights(".", NULL);

  write_text(INDEX, "{\"weight_map\": {\"a\": \"../one\"}}");
  REFUSED(try_load(".", NULL), KILN_INVALID, INDEX ": the shard \"../one\" is not the name of a file in this folder");
  write_text(INDEX, "{\"weight_map\": {\"a\": 3}}");
  REFUSED(try_load(".", NULL), KILN_INVALID, "the shard 3 is not");
  write_text(INDEX, "{}");
  REFUSED(try_load(".", NULL), KILN_INVALID, INDEX ": has no weight_map");
}

static void loads_gpt2_with_or_without_its_wrapper(void **state) {
  (void)state;
  make(GPT2, GPT2_CONFIG(", \"n_inner\": null, \"activation_function\": \"gelu_new\""));
  assert_loads_as_the_weights(".", NULL);

  stack_add(&weights, "h.1.attn.bias", 4, 4, 0, 1);
  char names[MAX_TENSORS][2 * NAME_SIZE];
  const char *wrapped[MAX_TENSORS];
  for (int i = 0; i < weights.count; i++) {
    snprintf(names[i], sizeof names[i], "transformer.%s", weights.names[i]);
    wrapped[i] = names[i];
  }
  OK(kiln_safetensors_write(WEIGHTS, wrapped, weights.tensors, weights.count));
  assert_loads_as_the_weights(".", NULL);
}

static void tells_its_properties(void **state) {
  (void)state;
  make(GPT2, GPT2_CONFIG(""));
  const char *const keys[] = {"width", "layers", "heads", "ffn_width", "causal", "device", "vocabulary", "positions"};
  const int64_t values[] = {8, 2, 2, 32, 1, KILN_CPU, 11, POSITIONS};
  kiln_model *model = NULL;
  int64_t value = 0;
  OK(kiln_model_load(".", NULL, &model));
  for (int i = 0; i < KILN_COUNT(keys); i++) {
    OK(kiln_model_property(model, keys[i], &value));
    assert_int_equal(value, values[i]);
  }
  REFUSED(kiln_model_property(model, "colour", &value), KILN_INVALID, "no property \"colour\"");
  kiln_model_destroy(model);
}

static void quotes_tokens(void **state) {
  (void)state;
  json_t *vocabulary = NULL;
  OK(kiln_vocabulary_read(".", &vocabulary));
  assert_null(vocabulary);
  write_text("tokenizer.json",
             "{\"model\": {\"vocab\": {\"\\u0120caf\\u00c3\\u00a9\": 0, \"\\u010a\\\"\\u011b\": 1, \"\\u00c3\": 2}}}");
  OK(kiln_vocabulary_read(".", &vocabulary));
  kiln_text text = {0};
  for (int id = 0; id < 4; id++) kiln_vocabulary_quote(vocabulary, id, &text);
  assert_string_equal(text.data, "\" caf\xC3\xA9\"\"\\n\\\"\\x1b\"\"\\xc3\"");
  free(text.data);
  json_decref(vocabulary);
}

/* ---- Bad files ---- */

static void refuses_a_file_cut_anywhere(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  kiln_file file;
  OK(kiln_file_open(WEIGHTS, &file));
  for (int64_t size = (int64_t)file.size - 1; size >= 0; size -= size > 100 ? 53 : 1) {
    assert_int_equal(truncate(WEIGHTS, size), 0);
    REFUSED(try_load(".", NULL), KILN_INVALID, "cut short");
    assert_non_null(strstr(kiln_last_error(), WEIGHTS));
  }
  kiln_file_close(&file);
}

static void write_raw(uint64_t length, const char *header) {
  static const char data[16];
  OK(kiln_file_write(WEIGHTS, (kiln_bytes[]){{&length, 8}, {header, strlen(header)}, {data, sizeof data}}, 3));
}

#define RECORD(name, dtype, shape, offsets) \
  "\"" name "\": {\"dtype\": \"" dtype "\", \"shape\": [" shape "], \"data_offsets\": [" offsets "]}"

static void refuses_bad_headers(void **state) {
  (void)state;
  const char *const cases[][2] = {
      {"{" RECORD("a", "F32", "2", "0, 8") "," RECORD("b", "F32", "2", "4, 12") "}", "of a and b overlap"},
      {"{" RECORD("a", "F32", "2", "0, 8") "," RECORD("a", "F32", "2", "8, 16") "}", "duplicate"},
      {"{" RECORD("a", "F32", "3", "0, 8") "}", "a: its shape [3] in F32 takes 12 bytes"},
      {"{" RECORD("a", "F32", "2", "8, 0") "}", "a: its data_offsets are [8, 0]"},
      {"{" RECORD("a", "F32", "2", "-8, 0") "}", "a: its data_offsets are [-8, 0]"},
      {"{" RECORD("a", "U8", "7", "9223372036854775800, 9223372036854775807") "}", "cut short"},
      {"{" RECORD("a", "F32", "1000000, 1000000", "0, 4000000000000") "}", "cut short"},
      {"{" RECORD("a", "F32", "0, 4294967296, 4294967296", "0, 0") "}", "is too large"},
      {"{" RECORD("a", "F32", "1, 1, 1, 1, 1, 1, 1, 1, 1", "0, 4") "}", "at most 8 sizes"},
      {"{" RECORD("a", "F32", "1.5", "0, 4") "}", "its shape is [1.5]"},
      {"{" RECORD("a", "Q4", "2", "0, 1") "}", "its dtype is \"Q4\""},
      {"{\"a\": 1}", "a: its dtype is missing"},
      {"[]", "must hold a JSON object"},
      {"{\"a\"", "not valid JSON"},
  };
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    write_raw(strlen(cases[i][0]), cases[i][0]);
    REFUSED(try_load(".", NULL), KILN_INVALID, cases[i][1]);
    assert_non_null(strstr(kiln_last_error(), WEIGHTS));
  }
  const uint64_t lengths[] = {0, KILN_MAX_HEADER_BYTES + 1, (uint64_t)1 << 40, UINT64_MAX};
  for (int i = 0; i < KILN_COUNT(lengths); i++) {
    write_raw(lengths[i], "{}");
    REFUSED(try_load(".", NULL), KILN_INVALID, WEIGHTS ": its header's length is");
  }
  write_raw(2, "{}");
  REFUSED(try_load(".", NULL), KILN_UNSUPPORTED, "the model type is unknown");
}

static void survives_any_changed_byte(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  char *bytes = NULL;
  size_t size = 0;
  OK(kiln_file_read(WEIGHTS, 1 << 20, &bytes, &size));
  size_t header_end = 8 + strlen(bytes + 8);
  int refusals = 0;
  for (int i = 0; i < 300; i++) {
    size_t at = (size_t)(fabs(uniform(&weights.seed)) * (double)header_end);
    char was = bytes[at];
    bytes[at] = "0123456789-,\"[]\xFF"[i % 16];
    OK(kiln_file_write(WEIGHTS, &(kiln_bytes){bytes, size}, 1));
    bytes[at] = was;
    if (try_load(".", NULL) == KILN_OK) continue;
    assert_non_null(strstr(kiln_last_error(), WEIGHTS));
    refusals++;
  }
  assert_true(refusals > 200);
  free(bytes);
}

static void refuses_any_missing_or_misshapen_tensor(void **state) {
  (void)state;
  const stack shapes[] = {OWN, GPT2};
  for (int type = 0; type < 2; type++) {
    make(shapes[type], type ? GPT2_CONFIG("") : OWN_CONFIG);
    for (int i = 0, count = weights.count; i < count; i++) {
      make(shapes[type], NULL);
      char name[NAME_SIZE];
      snprintf(name, sizeof name, "%s", weights.names[i]);
      weights.tensors[i] = kiln_tensor_insert_axis(weights.tensors[i], 1, 1);
      save();
      REFUSED(try_load(".", NULL), KILN_INVALID, "has the shape");
      assert_non_null(strstr(kiln_last_error(), name));
      stack_remove(&weights, i);
      save();
      REFUSED(try_load(".", NULL), KILN_INVALID, "is missing");
      assert_non_null(strstr(kiln_last_error(), name));
    }
  }
}

static void refuses_wrong_and_spare_tensors(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  kiln_tensor *weight = &weights.tensors[stack_index(&weights, "layers.1.ffn_in.weight")];
  weight->dtype = KILN_INT32;
  save();
  REFUSED(try_load(".", NULL), KILN_INVALID, WEIGHTS ": layers.1.ffn_in.weight has the dtype I32");
  *weight = kiln_tensor_view(weight->data, KILN_FLOAT32, KILN_CPU, 2, (int64_t[]){8, 12});
  save();
  REFUSED(try_load(".", NULL), KILN_INVALID,
          WEIGHTS ": layers.1.ffn_in.weight has the shape 8 x 12, but must be 12 x 8");

  make(OWN, NULL);
  stack_add(&weights, "layers.0.gate", 8, 0, 0, 1);
  save();
  REFUSED(try_load(".", NULL), KILN_UNSUPPORTED, "layers.0.gate has no place");
  stack_add(&weights, "layers.99999999999999999999.norm1.bias", 8, 0, 0, 1);
  save();
  REFUSED(try_load(".", NULL), KILN_UNSUPPORTED, "more than 1024 layers");
}

static void refuses_bad_configs(void **state) {
  (void)state;
  const struct {
    const char *config;
    kiln_status status;
    const char *words;
  } cases[] = {
      {"{\"model_type\": \"llama\"}", KILN_UNSUPPORTED, "config.json: model_type is \"llama\""},
      {"{}", KILN_UNSUPPORTED, "config.json: model_type is missing"},
      {"{\n\n\"model_type\"}", KILN_INVALID, "config.json: line 3"},
      {"{\"model_type\": \"kiln\", \"version\": 2}", KILN_UNSUPPORTED, "version is 2"},
      {"{\"model_type\": \"gpt2\", \"n_head\": 3}", KILN_INVALID, "3 heads do not divide the width, 8"},
      {GPT2_CONFIG(", \"scale_attn_weights\": false"), KILN_UNSUPPORTED, "scale_attn_weights is false"},
      {GPT2_CONFIG(", \"scale_attn_by_inverse_layer_idx\": true"), KILN_UNSUPPORTED, "inverse_layer_idx is true"},
      {GPT2_CONFIG(", \"add_cross_attention\": true"), KILN_UNSUPPORTED, "add_cross_attention is true"},
      {GPT2_CONFIG(", \"pruned_heads\": {\"0\": [1]}"), KILN_UNSUPPORTED, "pruned_heads"},
      {GPT2_CONFIG(", \"activation_function\": \"mish\""), KILN_UNSUPPORTED, "activation_function is \"mish\""},
      {GPT2_CONFIG(", \"layer_norm_epsilon\": \"small\""), KILN_INVALID, "layer_norm_epsilon is \"small\""},
      {GPT2_CONFIG(", \"n_layer\": 1000000000"), KILN_INVALID, "n_layer is 1000000000"},
      {GPT2_CONFIG(", \"n_layer\": 3"), KILN_INVALID, "h.2.ln_1.weight is missing"},
      {GPT2_CONFIG(", \"n_positions\": 4000000"), KILN_INVALID, "must be 4000000 x 8"},
      {GPT2_CONFIG(", \"tie_word_embeddings\": false"), KILN_INVALID, "lm_head.weight is missing"},
  };
  make(GPT2, NULL);
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    write_text("config.json", cases[i].config);
    REFUSED(try_load(".", NULL), cases[i].status, cases[i].words);
  }
}

static void refuses_bad_options_and_states(void **state) {
  (void)state;
  make(OWN, OWN_CONFIG);
  const kiln_load_options good = stack_options(&weights, KILN_CPU);
  REFUSED(try_load(".", &(kiln_load_options){0}), KILN_INVALID, "load options");
  REFUSED(try_load("nowhere", &good), KILN_IO_ERROR, "nowhere");
  kiln_load_options options = good;
  options.heads = 4;
  REFUSED(try_load(".", &options), KILN_INVALID, "heads is given as 4, but the model has 2");
  options = good;
  options.causal = 0;
  REFUSED(try_load(".", &options), KILN_INVALID, "the model is causal");
  options = good;
  options.atol = NAN;
  REFUSED(try_load(".", &options), KILN_INVALID, "atol");

  kiln_model *model = NULL;
  stack broken = weights;
  broken.tensors[0].data = NULL;
  REFUSED(stack_create(&broken, good, &model), KILN_INVALID, "layers.0.norm1.weight");
  broken = weights;
  broken.tensors[1].rank = 99;
  REFUSED(stack_create(&broken, good, &model), KILN_INVALID, "layers.0.norm1.bias");
  REFUSED(kiln_model_create(NULL, NULL, 0, &good, &model), KILN_INVALID, "no tensors");
}

/* ---- A caller's own reading ---- */

static void a_checkpoint_gives_tensors_by_name(void **state) {
  (void)state;
  float floats[] = {1, -2, 1.5F, 257, 0, 6}, wide[6];
  int32_t ids[] = {7, 8}, read_ids[2];
  uint16_t halves[6];
  const kiln_tensor stored[] = {kiln_tensor_view(floats, KILN_FLOAT32, KILN_CPU, 2, (int64_t[]){2, 3}),
                                kiln_tensor_view(ids, KILN_INT32, KILN_CPU, 1, (int64_t[]){2})};
  kiln_checkpoint *checkpoint = NULL;
  REFUSED(kiln_checkpoint_open(folder, &checkpoint), KILN_IO_ERROR, "holds neither");
  assert_null(checkpoint);
  OK(kiln_safetensors_write(WEIGHTS, (const char *[]){"floats", "ids"}, stored, 2));
  OK(kiln_checkpoint_open(folder, &checkpoint));

  kiln_tensor to;
  OK(kiln_checkpoint_find(checkpoint, "other", &to));
  assert_false(kiln_tensor_present(&to));
  REFUSED(kiln_checkpoint_read(checkpoint, "other", &to, NULL), KILN_INVALID, "holds no other");
  OK(kiln_checkpoint_find(checkpoint, "floats", &to));
  REFUSED(kiln_checkpoint_read(checkpoint, "floats", &to, NULL), KILN_INVALID, "data is NULL");
  to.data = wide;
  OK(kiln_checkpoint_read(checkpoint, "floats", &to, NULL));
  assert_memory_equal(wide, floats, sizeof floats);
  to.data = halves, to.dtype = KILN_BFLOAT16;
  OK(kiln_checkpoint_read(checkpoint, "floats", &to, NULL));
  for (int i = 0; i < 6; i++) assert_true(kiln_tensor_get(&to, i) == (i == 3 ? 256 : floats[i]));

  to = kiln_tensor_transpose(to, 0, 1);
  REFUSED(kiln_checkpoint_read(checkpoint, "floats", &to, NULL), KILN_INVALID, "floats is 2 x 3, not 3 x 2");
  to.shape[0] = 2, to.shape[1] = 3;
  REFUSED(kiln_checkpoint_read(checkpoint, "floats", &to, NULL), KILN_INVALID, "dense");
  to = kiln_tensor_view(read_ids, KILN_FLOAT32, KILN_CPU, 1, (int64_t[]){2});
  REFUSED(kiln_checkpoint_read(checkpoint, "ids", &to, NULL), KILN_INVALID, "int32");
  to.dtype = KILN_INT32;
  OK(kiln_checkpoint_read(checkpoint, "ids", &to, NULL));
  assert_memory_equal(read_ids, ids, sizeof ids);
  kiln_checkpoint_close(checkpoint);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(loads_a_folder_or_a_file),
      TEST(loads_half_dtypes),
      TEST(loads_shards),
      TEST(loads_gpt2_with_or_without_its_wrapper),
      TEST(tells_its_properties),
      TEST(quotes_tokens),
      TEST(refuses_a_file_cut_anywhere),
      TEST(refuses_bad_headers),
      TEST(survives_any_changed_byte),
      TEST(refuses_any_missing_or_misshapen_tensor),
      TEST(refuses_wrong_and_spare_tensors),
      TEST(refuses_bad_configs),
      TEST(refuses_bad_options_and_states),
      TEST(a_checkpoint_gives_tensors_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
