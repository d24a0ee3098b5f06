/* kiln tune: measuring and compiling ahead of time, from a manifest. */
#include "cli/cells.h"

#include "base/integer.h"
#include "cli/request.h"
#include "cli/study.h"
#include "dispatch/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_MODELS = 32, KERNELS_AT_ONCE = 64 };

typedef struct {
  kiln_context *context;
  int device;
  const char *target, *output;
  int64_t shard, shard_count;
  json_t *cells; /* this shard's */
} tuning;

static const char *call_in(const tuning *t, size_t cell, size_t index) {
  return json_string_value(json_array_get(json_array_get(t->cells, cell), index));
}

static void print_place(const tuning *t, size_t cell) {
  if (t->shard_count > 1) printf("shard %" PRId64 "/%" PRId64 " ", t->shard, t->shard_count);
  printf("[%zu/%zu] %s: ", cell + 1, json_array_size(t->cells), call_in(t, cell, 0));
}

static kiln_status in_call(const char *call, kiln_status status) {
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", call, kiln_last_error());
}

static kiln_status resolve(kiln_chooser chooser, const char *line, int device, const kiln_target *target,
                           kiln_choice *choice, kiln_artifact **artifact) {
  kiln_problem problem;
  kiln_call call;
  KILN_TRY(cli_read_problem(line, &problem));
  kiln_status status = kiln_problem_furnish(&problem, device, chooser.mode == KILN_TUNE_STATIC);
  if (status == KILN_OK) status = kiln_problem_bind(&problem, device, target, &call);
  if (status == KILN_OK) status = kiln_resolve(&chooser, &call, choice, artifact);
  kiln_problem_release(&problem);
  return in_call(line, status);
}

/* ---- production ---- */

static kiln_status production(const tuning *t) {
  kiln_chooser chooser = {t->context, KILN_TUNE_TUNED, .thorough = true, .trials = KILN_TRIALS_START};
  for (size_t cell = 0; cell < json_array_size(t->cells); cell++) {
    int sweeps = t->context->sweeps;
    kiln_choice first = {0}, other;
    for (size_t i = 0; call_in(t, cell, i); i++) {
      kiln_artifact *artifact = NULL;
      KILN_TRY(resolve(chooser, call_in(t, cell, i), t->device, NULL, i ? &other : &first, &artifact));
      kiln_artifact_destroy(artifact);
    }
    bool earlier = first.basis == KILN_CHOSEN_MEASURED && t->context->sweeps == sweeps;
    print_place(t, cell);
    printf("%s, %s\n", kiln_operator_name_of(first.op).text, earlier ? "stored earlier" : kiln_basis_text(first.basis));
  }
  return KILN_OK;
}

/* ---- prefill ---- */

/* The GPU models of one architecture. Targets must last as long as the process. */
static struct {
  kiln_target list[MAX_MODELS];
  int count;
} models;

static kiln_status add_model(void *data, const char *path, const json_t *json, const kiln_record *record) {
  (void)path, (void)json;
  kiln_target model = *(const kiln_target *)data;
  if (!record || record->arch != model.arch) return KILN_OK;
  snprintf(model.name, sizeof model.name, "%s", record->gpu);
  model.sm_count = record->sm_count;
  for (int i = 0; i < models.count; i++)
    if (strcmp(models.list[i].name, model.name) == 0 && models.list[i].sm_count == model.sm_count) return KILN_OK;
  if (models.count == MAX_MODELS)
    return KILN_FAIL(KILN_UNSUPPORTED, "the store has more than %d GPU models", MAX_MODELS);
  models.list[models.count++] = model;
  return KILN_OK;
}

/* An architecture stands for each of its models that has winners in the store, or else for a typical one. */
static kiln_status find_models(const tuning *t) {
  const kiln_target *target = NULL;
  KILN_TRY(t->target ? kiln_target_named(t->target, &target) : kiln_target_of_device(t->device, &target));
  if (!target->arch) return KILN_FAIL(KILN_INVALID, "the CPU has no kernels to compile; give --target, such as sm_90");
  if (t->target) KILN_TRY(kiln_winners_visit(&t->context->winners, add_model, (void *)target));
  if (models.count == 0) models.list[models.count++] = *target;
  return KILN_OK;
}

static kiln_status list_kernels(const tuning *t, size_t cell, kiln_artifact *batch) {
  for (size_t i = 0; call_in(t, cell, i); i++) {
    for (int model = 0; model < models.count; model++) {
      kiln_choice choice;
      kiln_artifact *artifact = NULL;
      KILN_TRY(resolve((kiln_chooser){t->context, .mode = KILN_TUNE_STATIC}, call_in(t, cell, i), 0,
                       &models.list[model], &choice, &artifact));
      KILN_TRY(kiln_artifact_absorb(batch, artifact));
      if (i || model) continue;
      print_place(t, cell);
      printf("%s, %s\n", kiln_operator_name_of(choice.op).text, kiln_basis_text(choice.basis));
    }
  }
  return KILN_OK;
}

static kiln_status compile_cells(const tuning *t, kiln_artifact *batch) {
  kiln_kernel_cache *cache = t->context->kernels;
  size_t count = json_array_size(t->cells);
  int ready = 0;
  for (size_t cell = 0; cell < count; cell++) {
    KILN_TRY(list_kernels(t, cell, batch));
    if (batch->kernel_count - ready < KERNELS_AT_ONCE && cell + 1 < count) continue;
    KILN_TRY(kiln_artifact_compile(batch, cache));
    const char *unsaved = kiln_kernel_cache_unsaved(cache, NULL);
    if (unsaved) return KILN_FAIL(KILN_IO_ERROR, "%s", unsaved);
    ready = batch->kernel_count;
    printf("%d kernels are in the cache, %" PRId64 " of them new\n", ready, kiln_kernel_cache_compiles(cache));
  }
  return KILN_OK;
}

static kiln_status prefill(const tuning *t) {
  KILN_TRY(find_models(t));
  kiln_artifact batch = {0};
  kiln_status status = compile_cells(t, &batch);
  free(batch.kernels);
  return status;
}

/* ---- study ---- */

static kiln_status study_call(const tuning *t, const char *call, cli_study *file) {
  kiln_problem problem;
  json_t *candidates = NULL;
  KILN_TRY(cli_read_problem(call, &problem));
  kiln_status status = kiln_problem_furnish(&problem, t->device, false);
  if (status == KILN_OK) status = kiln_study(t->context, &problem, t->device, &candidates);
  kiln_problem_release(&problem);
  KILN_TRY(in_call(call, status));
  return cli_study_add(file, call, candidates);
}

static kiln_status study_into(const tuning *t, const char *path, cli_study *file) {
  const kiln_target *gpu = NULL;
  KILN_TRY(kiln_target_of_device(t->device, &gpu));
  KILN_TRY(cli_study_open(file, path, gpu->name));
  for (size_t cell = 0; cell < json_array_size(t->cells); cell++) {
    const char *call = call_in(t, cell, 0);
    bool earlier = json_object_get(file->done, call);
    if (!earlier) KILN_TRY(study_call(t, call, file));
    print_place(t, cell);
    printf("%s\n", earlier ? "studied earlier" : "studied");
  }
  return KILN_OK;
}

/* Appending to one file is not safe across machines, so each shard has its own. */
static kiln_status study(const tuning *t) {
  char *path = t->shard_count > 1 ? kiln_format("%s.%" PRId64 "-of-%" PRId64, t->output, t->shard, t->shard_count)
                                  : kiln_format("%s", t->output);
  cli_study file = {0};
  kiln_status status = path ? study_into(t, path, &file) : KILN_NO_MEMORY();
  if (status == KILN_OK) printf("The results are in %s\n", path);
  cli_study_close(&file);
  free(path);
  return status;
}

/* ---- Shards ---- */

/* The variables that launchers set. Slurm's count is the step's: a batch script by itself is one process. */
typedef struct {
  const char *rank, *count, *local_rank;
} launcher;
static const launcher launchers[] = {{"RANK", "WORLD_SIZE", "LOCAL_RANK"},
                                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};

static const launcher *find_launcher(void) {
  for (const launcher *l = launchers; l < launchers + KILN_COUNT(launchers); l++)
    if (kiln_environment(l->rank) && kiln_environment(l->count)) return l;
  return NULL;
}

static kiln_status find_shard(tuning *t, const char *given) {
  const launcher *l = find_launcher();
  t->shard_count = 1;
  if (given) {
    char first[24];
    const char *slash = strchr(given, '/');
    if (!slash || slash - given >= (ptrdiff_t)sizeof first)
      return KILN_FAIL(KILN_INVALID, "--shard takes I/N, such as 0/8, not '%s'", given);
    snprintf(first, sizeof first, "%.*s", (int)(slash - given), given);
    KILN_TRY(cli_parse_integer("--shard", first, &t->shard));
    KILN_TRY(cli_parse_integer("--shard", slash + 1, &t->shard_count));
  } else if (l) {
    KILN_TRY(cli_parse_integer(l->rank, kiln_environment(l->rank), &t->shard));
    KILN_TRY(cli_parse_integer(l->count, kiln_environment(l->count), &t->shard_count));
  }
  if (t->shard < t->shard_count) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "there is no shard %" PRId64 " of %" PRId64 "; they are numbered from 0", t->shard,
                   t->shard_count);
}

static kiln_status find_device(tuning *t, const char *given) {
  const launcher *l = find_launcher();
  int64_t local_rank = 0;
  KILN_TRY(cli_parse_device(given, &t->device));
  if (given || t->device == KILN_CPU || !l || !kiln_environment(l->local_rank)) return KILN_OK;
  KILN_TRY(cli_parse_integer(l->local_rank, kiln_environment(l->local_rank), &local_rank));
  t->device = (int)(local_rank % kiln_gpu_count());
  return KILN_OK;
}

static kiln_status take_share(tuning *t, const char *manifest) {
  json_t *all = NULL;
  kiln_status status = cli_read_cells(manifest, &all);
  t->cells = json_array();
  for (size_t i = t->shard; status == KILN_OK && i < json_array_size(all); i += t->shard_count)
    if (json_array_append(t->cells, json_array_get(all, i)) != 0) status = KILN_NO_MEMORY();
  json_decref(all);
  return status;
}

kiln_status cli_tune(int argc, char **argv) {
  enum { STUDY, PRODUCTION, PREFILL };
  static const char *const step_names[] = {"study", "production", "prefill", NULL};
  static kiln_status (*const steps[])(const tuning *) = {study, production, prefill};
  tuning t = {0};
  const char *manifest = NULL, *shard = NULL, *device = NULL;
  const cli_option options[] = {
      {"--manifest", .value = "FILE", .text = &manifest,
       .help = "{\"version\": 1, \"calls\": [\"gemm M=1..4096 N=768 K=768\", ...]}"},
      {"--shard", .value = "I/N", .text = &shard,
       .help = "do one share of the work (default: the rank under torchrun or srun)"},
      {"--device", .value = "DEVICE", .text = &device,
       .help = "a GPU's number (default: the local rank's, or the first)"},
      {"--target", .value = "ARCH", .text = &t.target,
       .help = "prefill: compile for an architecture such as sm_90, with no GPU"},
      {"--output", "-o", .value = "FILE", .text = &t.output,
       .help = "study: the JSON Lines to add to (default: study.jsonl)"},
  };
  const cli_syntax syntax = {.usage = "tune study|production|prefill --manifest FILE [OPTIONS]",
                             .about = "Works through a manifest's calls. Run again, it goes on where it stopped.\n\n"
                                      "  study        times every candidate, into a file\n"
                                      "  production   times every candidate, and stores the winners\n"
                                      "  prefill      compiles the kernels that those calls will run\n\n"
                                      "A program run with KILN_RECORD_MANIFEST=FILE writes a manifest of its calls.\n",
                             .options = options,
                             .option_count = KILN_COUNT(options),
                             .max_operands = 1};
  int32_t step = 0;
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (!argc || !manifest) return KILN_FAIL(KILN_INVALID, "usage: kiln %s", syntax.usage);
  KILN_TRY(cli_parse_choice("the step", argv[0], step_names, &step));
  if (t.target && step != PREFILL)
    return KILN_FAIL(KILN_INVALID, "--target is for prefill; measuring needs the GPU itself");
  if (t.output && step != STUDY)
    return KILN_FAIL(KILN_INVALID, "--output is for study; the rest goes to KILN_CACHE_DIR");
  if (!t.output) t.output = "study.jsonl";
  KILN_TRY(find_shard(&t, shard));
  KILN_TRY(find_device(&t, device));

  kiln_status status = take_share(&t, manifest);
  if (status == KILN_OK && step != PREFILL && t.device == KILN_CPU)
    status = KILN_FAIL(KILN_DEVICE_ERROR, "%s needs a GPU%s%s", argv[0], kiln_gpu_count() ? "" : ": ",
                       kiln_gpu_count() ? "" : kiln_last_error());
  if (status == KILN_OK) status = kiln_context_create(NULL, &t.context);
  if (status == KILN_OK) status = steps[step](&t);
  kiln_context_destroy(t.context);
  json_decref(t.cells);
  return status;
}
