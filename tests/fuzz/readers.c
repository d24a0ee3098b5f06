#include "fuzz/readers.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/integer.h"
#include "cli/cells.h"
#include "cli/request.h"
#include "device/binary.h"
#include "fuzz/command.h"
#include "fuzz/scratch.h"
#include "kiln/kiln.h"
#include "layers/precision.h"
#include "layers/vocabulary.h"
#include "measure/regression.h"
#include "measure/report.h"
#include "ops/add/add.h"

#include <stdlib.h>
#include <string.h>

/* ---- "call": a line of words. It is read, written and read again, and then each GPU's operators are asked. ---- */

static void choose_everywhere(const kiln_problem *problem) {
  static const char *const targets[] = {"sm_75", "sm_86", "sm_90", "sm_100", "sm_120"};
  for (int i = 0; i < KILN_COUNT(targets); i++) {
    const kiln_target *target = NULL;
    kiln_call call;
    kiln_choice choice;
    kiln_artifact *artifact = NULL;
    if (kiln_target_named(targets[i], &target) == KILN_OK && kiln_problem_bind(problem, 0, target, &call) == KILN_OK &&
        !call.empty)
      kiln_resolve(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, &call, &choice, &artifact);
    kiln_artifact_destroy(artifact);
  }
}

static kiln_status read_call(json_t *line) {
  kiln_problem problem, again;
  kiln_text first = {0}, second = {0};
  KILN_TRY(cli_read_problem(json_is_string(line) ? json_string_value(line) : "", &problem));
  const kiln_target *cpu = NULL;
  kiln_call call;
  KILN_TRY(kiln_target_named("cpu", &cpu));
  KILN_TRY(kiln_problem_furnish(&problem, 0, true));
  kiln_status status = kiln_problem_bind(&problem, 0, cpu, &call);
  /* A call that works in chunks takes time to rehearse in proportion to its size. */
  if (status == KILN_OK && kiln_call_bytes(&call) < (problem.recipe.handle ? 1e8 : 1e11)) choose_everywhere(&problem);
  kiln_problem_release(&problem);
  KILN_TRY(status);
  kiln_problem_describe(&problem, &first);
  promise(cli_read_problem(first.data, &again) == KILN_OK, first.data);
  kiln_problem_describe(&again, &second);
  promise(strcmp(first.data, second.data) == 0, second.data);
  free(first.data);
  free(second.data);
  return KILN_OK;
}

/* ---- "manifest" ---- */

static kiln_status read_manifest(json_t *manifest) {
  json_t *cells = NULL;
  kiln_status status = cli_read_cells(write_json(path_of("calls.json"), manifest), &cells);
  json_decref(cells);
  return status == KILN_OK ? kiln_save_manifest(context, path_of("calls.json")) : status;
}

/* ---- "model": a folder's files by name, with a safetensors file as its header; "run" has words for `kiln run` ---- */

static kiln_status read_tensors(json_t *header) {
  static char data[2 * DATA_BYTES];
  kiln_checkpoint *checkpoint = NULL;
  KILN_TRY(kiln_checkpoint_open(folder, &checkpoint));
  for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
    kiln_tensor tensor;
    const char *name = json_object_iter_key(at);
    if (kiln_checkpoint_find(checkpoint, name, &tensor) != KILN_OK || !kiln_tensor_present(&tensor)) continue;
    promise(kiln_tensor_bytes(&tensor) <= sizeof data, "a tensor is within its file");
    tensor.data = data;
    kiln_checkpoint_read(checkpoint, name, &tensor, NULL);
  }
  kiln_checkpoint_close(checkpoint);
  return KILN_OK;
}

static void run_model(const kiln_model *model) {
  static float x[DATA_BYTES], pooled[DATA_BYTES];
  int64_t width = 0, vocabulary = 0;
  kiln_transformer_args args;
  kiln_model_property(model, "width", &width);
  kiln_model_property(model, "vocabulary", &vocabulary);
  kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args);
  args.model = model;
  args.out = kiln_tensor_view(x, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){1, 1, width});
  args.pooled = kiln_tensor_view(pooled, KILN_FLOAT32, KILN_CPU, 2, (int64_t[]){1, width});
  int32_t id = 0;
  if (vocabulary)
    args.ids = kiln_tensor_view(&id, KILN_INT32, KILN_CPU, 2, (int64_t[]){1, 1});
  else
    args.x = args.out;
  promise(kiln_run(context, &args.header, NULL) == KILN_OK, "a model that loads, runs");
}

static kiln_status read_model(json_t *files) {
  static const char *const names[] = {
      "model.safetensors", "a.safetensors",    "b.safetensors", "model.safetensors.index.json",
      "config.json",       "modules.json",     "p/config.json", "vocab.json",
      "tokenizer.json",    "input.safetensors"};
  KILN_TRY(kiln_folder_create(path_of("p")));
  for (int i = 0; i < KILN_COUNT(names); i++) {
    const json_t *file = json_object_get(files, names[i]);
    if (file && strstr(names[i], ".json")) {
      write_json(path_of(names[i]), file);
    } else if (file) {
      size_t size = 0;
      char *data = frame(0, file, &size);
      write_bytes(path_of(names[i]), data, do_damage(data, size));
      free(data);
    }
  }
  json_t *vocabulary = NULL;
  kiln_text text = {0};
  kiln_vocabulary_read(folder, &vocabulary);
  for (int id = 0; id < 4; id++) kiln_vocabulary_quote(vocabulary, id, &text);
  json_decref(vocabulary);
  free(text.data);

  kiln_model *model = NULL;
  KILN_TRY(read_tensors(json_object_get(files, names[0])));
  KILN_TRY(kiln_model_load(folder, NULL, &model));
  run_model(model);
  kiln_model_destroy(model);
  json_t *words = json_object_get(files, "run");
  return words ? read_run_words(words) : KILN_OK;
}

/* ---- "winner": it takes the place of one that was stored for add ---- */

static kiln_status replace_record(void *record, const char *path, const json_t *json, const kiln_record *unpacked) {
  (void)json, (void)unpacked;
  write_json(path, record);
  return KILN_OK;
}

static kiln_status read_winner(json_t *record) {
  kiln_problem problem;
  kiln_candidate candidate = {.op = kiln_family_operator(&kiln_add_vector, 0)};
  kiln_contest contest = {&problem, NULL, &candidate, 1};
  KILN_TRY(cli_read_problem("add N=100", &problem));
  KILN_TRY(kiln_target_named("sm_90", &contest.target));
  kiln_winners writer, reader;
  kiln_winner winner;
  json_t *details = json_object();
  promise(kiln_winners_open(&writer, folder, false) == KILN_OK &&
              kiln_winners_add(&writer, &contest, candidate.op, details, &winner) == KILN_OK &&
              kiln_winners_visit(&writer, replace_record, record) == KILN_OK &&
              kiln_winners_open(&reader, folder, false) == KILN_OK,
          "storing a winner");
  kiln_set_error("the winner is of no use");
  kiln_nearness nearness = kiln_winners_find(&reader, &contest).nearness;
  kiln_winners_close(&writer);
  kiln_winners_close(&reader);
  json_decref(details);
  return nearness == KILN_NO_WINNER ? KILN_INVALID : KILN_OK;
}

/* ---- "check": fields that take the place of those in a GPU's verdict on a family ---- */

static kiln_status change_file(void *fields, const char *path, const char *name) {
  (void)name;
  json_t *record = NULL;
  KILN_TRY(kiln_json_read(path, DATA_BYTES, &record));
  json_object_update(record, fields);
  write_json(path, record);
  json_decref(record);
  return KILN_OK;
}

static kiln_status read_check(json_t *fields) {
  kiln_family family = kiln_add_vector;
  family.untried = true;
  kiln_candidate candidate = {.op = kiln_family_operator(&family, 0)};
  kiln_call call = {0};
  kiln_trials writer, reader;
  if (kiln_gpu_count() == 0) return KILN_DEVICE_ERROR;
  KILN_TRY(kiln_target_of_device(0, &call.target));
  promise(kiln_trials_open(&writer, folder) == KILN_OK &&
              kiln_trials_store(&writer, &family, call.target, "it was made up") == KILN_OK &&
              kiln_folder_visit(path_of("checks"), change_file, fields) == KILN_OK &&
              kiln_trials_open(&reader, folder) == KILN_OK,
          "storing a verdict");
  reader.trusts = false;
  bool held_back = kiln_trials_screen(&reader, &call, KILN_TRIALS_WARN, &candidate, 1);
  const char *outcome = json_string_value(json_object_get(fields, "outcome"));
  promise(held_back || (outcome && strcmp(outcome, "passed") == 0), "only a pass admits a family");
  kiln_trials_close(&writer);
  kiln_trials_close(&reader);
  return held_back ? KILN_FAIL(KILN_INVALID, "%s", candidate.declined) : KILN_OK;
}

/* ---- "precision": a model's verdict ---- */

static kiln_status read_precision(json_t *verdict) {
  unsigned wide = 0;
  double used = 0;
  KILN_TRY(kiln_precision_read(write_json(path_of("verdict.json"), verdict), &wide, &used));
  promise(wide & KILN_WIDE_RESULTS || json_is_true(json_object_get(verdict, "may_defer")), "deferring needs a yes");
  return KILN_OK;
}

/* ---- "artifact": the JSON of one for an MLP on the CPU. Damage is done before the checksum is made. ---- */

static kiln_status read_artifact(json_t *json) {
  enum { FORMAT = 8, CHECKED = FORMAT + sizeof(kiln_hash) };
  kiln_problem problem;
  kiln_call call;
  KILN_TRY(cli_read_problem("mlp M=2 K=8 H=8 N=8", &problem));
  KILN_TRY(kiln_problem_bind(&problem, KILN_CPU, NULL, &call));
  size_t size = 0;
  char *data = frame(CHECKED, json, &size);
  size = CHECKED + do_damage(data + CHECKED, size - CHECKED - (is_damaged() ? 0 : DATA_BYTES));
  kiln_hash checksum = kiln_hash_bytes(data + CHECKED, size - CHECKED);
  memcpy(data, "kilnart", FORMAT);
  memcpy(data + FORMAT, &checksum, sizeof checksum);
  write_bytes(path_of("artifact"), data, size);
  free(data);
  kiln_artifact *artifact = NULL;
  kiln_status status = kiln_artifact_open(context, path_of("artifact"), &call.args.header, NULL, &artifact);
  kiln_artifact_destroy(artifact);
  return status;
}

/* ---- "binary": a cached kernel, after the damage. The text ends the name of a stray file beside it. ---- */

static kiln_status damage_file(void *unused, const char *path, const char *name) {
  (void)unused, (void)name;
  char *data = NULL;
  size_t size = 0;
  KILN_TRY(kiln_file_read(path, DATA_BYTES, &data, &size));
  write_bytes(path, data, do_damage(data, size));
  free(data);
  return KILN_OK;
}

static kiln_status read_binary(json_t *stray) {
  const kiln_hash key = {1, 2};
  kiln_nvrtc_output written = {"machine code", "its log", 12}, read;
  KILN_TRY(kiln_binary_write(path_of("kernels"), key, (kiln_nvrtc_info){.major = 12}, &written));
  KILN_TRY(kiln_folder_visit(path_of("kernels"), damage_file, NULL));
  const char *ending = json_is_string(stray) ? json_string_value(stray) : "";
  char *path = kiln_format("%s/kernels/%016x%016x-%.*s", folder, (unsigned)key.high, (unsigned)key.low,
                           (int)kiln_min((int64_t)strcspn(ending, "/"), 64), ending);
  promise(path, "memory");
  if (!kiln_file_exists(path)) write_bytes(path, "", 0);
  free(path);
  if (!kiln_binary_read_any(path_of("kernels"), key, &read)) return KILN_FAIL(KILN_STALE, "a miss");
  promise(read.size == written.size && !memcmp(read.code, written.code, read.size) && !strcmp(read.log, written.log),
          "a hit is what was written");
  free(read.code);
  free(read.log);
  return KILN_OK;
}

/* ---- "results": a benchmark's, which are shown in every format and compared with themselves ---- */

static kiln_status read_results(json_t *document) {
  kiln_results results;
  kiln_status status = kiln_results_read(write_json(path_of("results.json"), document), &results);
  for (int format = KILN_TABLE; status == KILN_OK && format <= KILN_HTML; format++) {
    kiln_text text = {0};
    promise(kiln_report(&results, (kiln_report_format)format, &text) == KILN_OK, "results can be shown");
    if (format == KILN_JSON) {
      kiln_results again;
      int regressions = 0;
      promise(kiln_results_parse(text.data, text.length, "again", &again) == KILN_OK, "saved results can be read");
      kiln_regression_find(&results, &again, (kiln_allowance){0.03, 0.01}, &text, &regressions);
      kiln_results_free(&again);
    }
    free(text.data);
  }
  kiln_results_free(&results);
  return status;
}

kiln_status read_input(json_t *input) {
  static const struct {
    const char *key;
    kiln_status (*read)(json_t *value);
  } readers[] = {{"call", read_call},           {"manifest", read_manifest},
                 {"model", read_model},         {"winner", read_winner},
                 {"binary", read_binary},       {"artifact", read_artifact},
                 {"results", read_results},     {"check", read_check},
                 {"precision", read_precision}, {"study", read_study},
                 {"calls", read_calls},         {"pattern", read_pattern},
                 {"tune", read_tune_words},     {"environment", read_environment}};
  for (int i = 0; i < KILN_COUNT(readers); i++) {
    json_t *value = json_object_get(input, readers[i].key);
    if (!value) continue;
    KILN_TRY(start_afresh(json_object_get(input, "damage")));
    KILN_TRY(readers[i].read(value));
  }
  return KILN_OK;
}
