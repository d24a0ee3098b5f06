/* kiln run: a model on token ids, or on tensors from a file. */
#include "base/integer.h"
#include "cli/cli.h"
#include "kiln/kiln.h"
#include "layers/state.h"
#include "layers/vocabulary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *path, *tokens, *input, *output, *causal;
  int64_t heads, top;
  bool logits, pooled;
  cli_common common;
} request;

/* It owns all of these. The tensors in `args` are on the device. */
typedef struct {
  kiln_context *context;
  kiln_model *model;
  kiln_transformer_args args;
} resources;

/* ---- Tensors ---- */

static kiln_status allocate(kiln_tensor *tensor) {
  return kiln_tensor_present(tensor) ? kiln_allocate(tensor->device, kiln_tensor_bytes(tensor), &tensor->data)
                                     : KILN_OK;
}

/* Makes *to a copy of a dense tensor. */
static kiln_status copy_to(int32_t device, const kiln_tensor *from, kiln_tensor *to) {
  *to = kiln_tensor_view(NULL, (kiln_dtype)from->dtype, device, from->rank, from->shape);
  KILN_TRY(allocate(to));
  return kiln_copy(to->data, device, from->data, from->device, kiln_tensor_bytes(from), NULL);
}

/* ---- Input ---- */

/* Cuts `list` at its commas, and reads the `count` pieces. */
static kiln_status parse_ids(char *list, int64_t count, int64_t *ids) {
  for (int64_t i = 0; i < count; i++) {
    list += strspn(list, " ");
    size_t length = strcspn(list, ",");
    list[length] = '\0';
    KILN_TRY(cli_parse_integer("each of --tokens", list, &ids[i]));
    list += length + 1;
  }
  return KILN_OK;
}

static kiln_status read_tokens(const request *asked, kiln_transformer_args *args) {
  int64_t count = 1;
  for (const char *at = asked->tokens; *at; at++) count += *at == ',';
  char *list = kiln_format("%s", asked->tokens);
  int64_t *ids = calloc((size_t)count, sizeof *ids);
  kiln_tensor view = kiln_tensor_view(ids, KILN_INT64, KILN_CPU, 2, (int64_t[]){1, count});
  kiln_status status = list && ids ? parse_ids(list, count, ids) : KILN_NO_MEMORY();
  if (status == KILN_OK) status = copy_to(asked->common.device, &view, &args->ids);
  free(list);
  free(ids);
  return status;
}

/* A file's only tensor may have any name. */
static kiln_tensor *input_named(const kiln_entry *entry, bool alone, kiln_transformer_args *args) {
  if (strcmp(entry->name, "x") == 0) return &args->x;
  if (strcmp(entry->name, "ids") == 0) return &args->ids;
  if (strcmp(entry->name, "mask") == 0) return &args->mask;
  if (strcmp(entry->name, "type_ids") == 0) return &args->type_ids;
  if (!alone) return NULL;
  return kiln_dtype_in(entry->tensor.dtype, KILN_INDICES) ? &args->ids : &args->x;
}

static kiln_status read_tensor(const kiln_entry *entry, int32_t device, kiln_tensor *input) {
  if (!input)
    return KILN_FAIL(KILN_INVALID, "%s: holds %s, but the inputs are named x, ids, mask and type_ids", entry->origin,
                     entry->name);
  if (!kiln_tensor_present(&entry->tensor))
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: %s has the dtype %s, which Kiln does not take", entry->origin, entry->name,
                     entry->dtype_name);
  kiln_fetched fetched;
  KILN_TRY(kiln_entry_fetch(entry, NULL, &fetched));
  kiln_status status = copy_to(device, &fetched.tensor, input);
  free(fetched.memory);
  return status;
}

static kiln_status read_input(const request *asked, kiln_transformer_args *args) {
  kiln_safetensors file = {0};
  kiln_status status = kiln_safetensors_open(asked->input, &file);
  for (int64_t i = 0; i < file.count && status == KILN_OK; i++)
    status = read_tensor(&file.entries[i], asked->common.device, input_named(&file.entries[i], file.count == 1, args));
  kiln_safetensors_close(&file);
  return status;
}

/* ---- Output ---- */

static kiln_status write_output(const char *path, const kiln_transformer_args *args) {
  const struct {
    const char *name;
    const kiln_tensor *tensor;
  } outputs[] = {
      {"out", &args->out}, {"logits", &args->logits}, {"logits", &args->class_logits}, {"pooled", &args->pooled}};
  const char *names[KILN_COUNT(outputs)];
  kiln_tensor copies[KILN_COUNT(outputs)];
  int count = 0;
  kiln_status status = KILN_OK;
  for (int i = 0; i < KILN_COUNT(outputs) && status == KILN_OK; i++) {
    if (!kiln_tensor_present(outputs[i].tensor)) continue;
    names[count] = outputs[i].name;
    status = copy_to(KILN_CPU, outputs[i].tensor, &copies[count++]);
  }
  if (status == KILN_OK) status = kiln_safetensors_write(path, names, copies, count);
  for (int i = 0; i < count; i++) kiln_free(KILN_CPU, copies[i].data);
  return status;
}

static int64_t largest(const float *logits, int64_t count) {
  int64_t best = 0;
  for (int64_t id = 1; id < count; id++)
    if (logits[id] > logits[best]) best = id;
  return best;
}

/* It overwrites the logits that it has printed. */
static kiln_status print_likeliest(float *logits, int64_t count, int64_t top, json_t *vocabulary) {
  double peak = logits[largest(logits, count)], total = 0;
  for (int64_t id = 0; id < count; id++) total += exp(logits[id] - peak);
  if (!isfinite(total))
    return KILN_FAIL(KILN_INVALID, "the logits are not finite: a weight is not, or the precision is too narrow");

  kiln_text table = {0};
  kiln_text_add(&table, "%8s %10s %12s%s\n", "token", "logit", "probability", vocabulary ? "  text" : "");
  for (int64_t place = 0; place < kiln_min(top, count); place++) {
    int64_t id = largest(logits, count);
    kiln_text_add(&table, "%8" PRId64 " %10.4f %12.6f%s", id, logits[id], exp(logits[id] - peak) / total,
                  vocabulary ? "  " : "");
    kiln_vocabulary_quote(vocabulary, id, &table);
    kiln_text_add(&table, "\n");
    logits[id] = -INFINITY;
  }
  if (!table.failed) printf("%s", table.data);
  free(table.data);
  return table.failed ? KILN_NO_MEMORY() : KILN_OK;
}

static kiln_status print_next_tokens(const request *asked, const kiln_tensor *last_logits) {
  json_t *vocabulary = NULL;
  if (kiln_vocabulary_read(asked->path, &vocabulary) != KILN_OK)
    kiln_warn("the tokens' text is left out: %s", kiln_last_error());
  kiln_tensor logits;
  kiln_status status = copy_to(KILN_CPU, last_logits, &logits);
  if (status == KILN_OK) status = print_likeliest(logits.data, logits.shape[1], asked->top, vocabulary);
  kiln_free(KILN_CPU, logits.data);
  json_decref(vocabulary);
  return status;
}

/* ---- The subcommand ---- */

static kiln_status load_model(const request *asked, kiln_model **model) {
  kiln_load_options options;
  kiln_load_options_init(&options, sizeof options);
  options.device = asked->common.device;
  options.precision = asked->common.options.precision;
  options.atol = asked->common.options.atol;
  options.rtol = asked->common.options.rtol;
  if (asked->heads > INT32_MAX)
    return KILN_FAIL(KILN_INVALID, "--heads is %" PRId64 ", which is too many", asked->heads);
  options.heads = (int32_t)asked->heads;
  if (asked->causal)
    KILN_TRY(cli_parse_choice("--causal", asked->causal, (const char *[]){"false", "true", NULL}, &options.causal));
  return kiln_model_load(asked->path, &options, model);
}

static kiln_status make_outputs(const request *asked, kiln_transformer_args *args) {
  int64_t labels = 0;
  KILN_TRY(kiln_model_property(args->model, "labels", &labels));
  if (asked->logits) (labels ? &args->class_logits : &args->logits)->dtype = KILN_FLOAT32;
  if (asked->pooled) args->pooled.dtype = KILN_FLOAT32;
  if (asked->tokens) args->last_logits.dtype = KILN_FLOAT32;
  KILN_TRY(kiln_args_shape_outputs(&args->header));
  kiln_tensor *outputs[] = {&args->out, &args->logits, &args->last_logits, &args->pooled, &args->class_logits};
  for (int i = 0; i < KILN_COUNT(outputs); i++) KILN_TRY(allocate(outputs[i]));
  return KILN_OK;
}

static kiln_status serve(const request *asked, resources *held) {
  kiln_transformer_args *args = &held->args;
  KILN_TRY(kiln_args_init(&args->header, KILN_OP_TRANSFORMER, sizeof *args));
  KILN_TRY(asked->tokens ? read_tokens(asked, args) : read_input(asked, args));
  KILN_TRY(load_model(asked, &held->model));
  args->model = held->model;
  if (kiln_tensor_present(&args->ids)) KILN_TRY(kiln_model_check_tokens(held->model, &args->ids, NULL));
  if (kiln_tensor_present(&args->type_ids)) KILN_TRY(kiln_model_check_types(held->model, &args->type_ids, NULL));
  KILN_TRY(make_outputs(asked, args));

  KILN_TRY(kiln_context_create(NULL, &held->context));
  KILN_TRY(kiln_run(held->context, &args->header, NULL));
  KILN_TRY(kiln_synchronize(asked->common.device, NULL));
  if (asked->output) KILN_TRY(write_output(asked->output, args));
  return asked->tokens ? print_next_tokens(asked, &args->last_logits) : KILN_OK;
}

static void release(resources *held) {
  const kiln_transformer_args *args = &held->args;
  const kiln_tensor tensors[] = {args->x,      args->ids,         args->mask,   args->type_ids,    args->out,
                                 args->logits, args->last_logits, args->pooled, args->class_logits};
  for (int i = 0; i < KILN_COUNT(tensors); i++) kiln_free(tensors[i].device, tensors[i].data);
  kiln_context_destroy(held->context);
  kiln_model_destroy(held->model);
}

static kiln_status parse(int argc, char **argv, request *asked) {
  const cli_option options[] = {
      {"--tokens", NULL, "IDS", "token ids, such as 464,3290", .text = &asked->tokens},
      {"--top", NULL, "N", "how many next tokens to print (default 5)", .integer = &asked->top},
      {"--input", "-i", "FILE", "safetensors with x [B, S, D] or ids [B, S], and optionally mask and type_ids",
       .text = &asked->input},
      {"--output", "-o", "FILE", "safetensors to write the final hidden states to, as out", .text = &asked->output},
      {"--logits", NULL, NULL, "write the logits there too: a classifier's, or those of every position",
       .flag = &asked->logits},
      {"--pooled", NULL, NULL, "write one vector for each sequence there too", .flag = &asked->pooled},
      {"--heads", NULL, "N", "the number of heads, for weights that have no config.json", .integer = &asked->heads},
      {"--causal", NULL, "BOOL", "true or false, likewise", .text = &asked->causal},
  };
  const cli_syntax syntax = {.usage = "run MODEL (--tokens IDS | --input FILE -o FILE) [OPTIONS]",
                             .about = "Runs a Transformer. MODEL is a folder of GPT-2, BERT or Kiln's own stack, or a\n"
                                      ".safetensors file. With --tokens it prints the likeliest next tokens.\n",
                             .options = options,
                             .option_count = KILN_COUNT(options),
                             .max_operands = 1,
                             .common = &asked->common};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (argc == 0) return KILN_FAIL(KILN_INVALID, "run needs a model's folder; see kiln run --help");
  asked->path = argv[0];
  if (!asked->tokens == !asked->input) return KILN_FAIL(KILN_INVALID, "run needs either --tokens or --input");
  if (!asked->output && (asked->input || asked->logits || asked->pooled))
    return KILN_FAIL(KILN_INVALID, "%s needs -o FILE for the result",
                     asked->input    ? "--input"
                     : asked->logits ? "--logits"
                                     : "--pooled");
  return KILN_OK;
}

kiln_status cli_run(int argc, char **argv) {
  request asked = {.top = 5};
  KILN_TRY(parse(argc, argv, &asked));
  resources held = {0};
  kiln_status status = serve(&asked, &held);
  release(&held);
  return status;
}
