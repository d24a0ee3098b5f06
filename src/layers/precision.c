#include "layers/precision.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/random.h"
#include "dispatch/sweep.h"
#include "layers/state.h"
#include "layers/transformer.h"
#include "measure/compare.h"
#include "measure/excerpt.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 1 << 16 };
enum { MADE_UP_SEQUENCES = 3, MADE_UP_LENGTH = 32, MAX_SEQUENCES = 8, MAX_LENGTH = 512 };
enum { OUTPUTS = 3 };

static const char *const stage_names[] = {"attention", "ffn", "head"};

/* The stages to widen, from the cheapest. */
enum { ATTENTION = KILN_ATTENTION_STAGE, FFN = KILN_FFN_STAGE, HEAD = KILN_HEAD_STAGE };
static const unsigned ladder[] = {HEAD, FFN, FFN | HEAD, ATTENTION, ATTENTION | HEAD, ATTENTION | FFN, KILN_ALL_STAGES};

void kiln_model_settle_precision(const kiln_model *model, kiln_call *call) {
  kiln_options *options = &call->options;
  if (!kiln_options_give_accuracy(options))
    options->precision = model->precision, options->atol = model->atol, options->rtol = model->rtol;
  bool narrow = kiln_call_operand_dtype(call, KILN_FLOAT32) == model->operand_dtype;
  if (kiln_options_tolerant(options)) {
    bool checked = (model->atol > 0 || model->rtol > 0) && options->atol >= model->atol && options->rtol >= model->rtol;
    narrow &= checked && model->operand_dtype != KILN_FLOAT32;
    if (!narrow) options->precision = KILN_PRECISION_IEEE;
    if (options->precision == KILN_PRECISION_AUTO) options->precision = KILN_PRECISION_FP16;
    options->atol = options->rtol = 0;
  }
  unsigned stages = kiln_wants_head(kiln_call_args(call)) ? KILN_ALL_STAGES : ATTENTION | FFN;
  unsigned bearing = model->wide & stages ? stages | KILN_WIDE_IS_TF32 : KILN_WIDE_RESULTS;
  call->size[TRANSFORMER_WIDE] = narrow ? model->wide & bearing : 0;
}

typedef struct {
  kiln_model *model;
  kiln_context *context;
  void *stream;
  kiln_tensor input; /* dense, on the host */
  kiln_transformer_args args;
  double *expected[OUTPUTS];
  double used;        /* the share of the budget that narrow operands take */
  bool defers;        /* the sample is run on kiln_deferring_steps(), and not on its own best plan */
  kiln_target target; /* for that */
} trial;

/* ---- The sample ---- */

static kiln_status allocate(kiln_tensor *tensor) {
  return kiln_allocate(tensor->device, kiln_tensor_bytes(tensor), &tensor->data);
}

/* Each sequence has a seed of its own. */
static kiln_status make_up_input(trial *t) {
  const kiln_config *config = &t->model->config;
  bool ids = config->vocabulary > 0;
  int64_t shape[] = {MADE_UP_SEQUENCES, ids ? kiln_min(MADE_UP_LENGTH, config->positions) : MADE_UP_LENGTH,
                     config->width};
  t->input = kiln_tensor_view(NULL, ids ? KILN_INT64 : KILN_FLOAT32, KILN_CPU, ids ? 2 : 3, shape);
  KILN_TRY(allocate(&t->input));
  int64_t each = t->input.strides[0];
  for (int sequence = 0; sequence < MADE_UP_SEQUENCES; sequence++) {
    kiln_random random = kiln_random_start(sequence, 0);
    for (int64_t i = 0; i < each; i++)
      kiln_tensor_set(&t->input, sequence * each + i,
                      ids ? (double)kiln_random_below(&random, config->vocabulary) : kiln_random_normal(&random));
  }
  return KILN_OK;
}

static kiln_status take_input(trial *t, kiln_tensor sample) {
  bool ids = kiln_dtype_in(sample.dtype, KILN_INDICES);
  KILN_TRY(kiln_borrowed_check(&sample, "sample", KILN_FLOATS | KILN_INDICES, "load options"));
  if (sample.rank != (ids ? 2 : 3) || kiln_tensor_elements(&sample) == 0)
    return KILN_FAIL(KILN_INVALID, "the sample is %s; it must be token ids [B, S] or floats [B, S, D], and not empty",
                     kiln_tensor_shape_text(&sample).text);
  sample = kiln_tensor_slice(sample, 0, 0, kiln_min(sample.shape[0], MAX_SEQUENCES));
  sample = kiln_tensor_slice(sample, 1, 0, kiln_min(sample.shape[1], MAX_LENGTH));
  if (ids) KILN_TRY(kiln_model_check_tokens(t->model, &sample, t->stream));
  t->input = kiln_tensor_view(NULL, ids ? KILN_INT64 : KILN_FLOAT32, KILN_CPU, sample.rank, sample.shape);
  KILN_TRY(allocate(&t->input));
  kiln_fetched fetched;
  KILN_TRY(kiln_entry_fetch(&(kiln_entry){.tensor = sample}, t->stream, &fetched));
  for (int64_t i = 0; i < kiln_tensor_elements(&sample); i++)
    kiln_tensor_set(&t->input, i,
                    kiln_tensor_get(&fetched.tensor, kiln_tensor_offset(&fetched.tensor, sample.rank, i)));
  free(fetched.memory);
  return KILN_OK;
}

static kiln_tensor *input_of(trial *t) { return t->input.dtype == KILN_INT64 ? &t->args.ids : &t->args.x; }

static kiln_tensor *output_of(trial *t, int index) {
  return (kiln_tensor *[OUTPUTS]){&t->args.out, &t->args.last_logits, &t->args.class_logits}[index];
}

/* A model's heads are checked too. */
static kiln_status shape_call(trial *t) {
  kiln_operation_init(&kiln_transformer_operation, &t->args.header, sizeof t->args);
  t->args.model = t->model;
  *input_of(t) = kiln_tensor_view(NULL, t->input.dtype, t->model->device, t->input.rank, t->input.shape);
  if (kiln_config_has_language_head(&t->model->config)) t->args.last_logits.dtype = KILN_FLOAT32;
  if (t->model->config.labels) t->args.class_logits.dtype = KILN_FLOAT32;
  kiln_status status = kiln_call_shape_outputs(&kiln_transformer_operation, &t->args.header);
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "the sample does not fit: %s", kiln_last_error());
}

/* ---- Running ---- */

/* Deferring is for residuals near the size of L2, so the sample is told of a GPU where it is one. */
static kiln_status bind_sample(trial *t, unsigned wide, kiln_call *call) {
  kiln_options options;
  kiln_options_init(&options, sizeof options);
  options.stream = t->stream;
  t->model->wide = wide;
  KILN_TRY(kiln_call_bind(call, &kiln_transformer_operation, &t->args.header, &options, NULL));
  if (!t->defers) return KILN_OK;
  t->target = *call->target;
  t->target.l2_bytes = (int64_t)kiln_tensor_bytes(&t->args.out);
  call->target = &t->target;
  return KILN_OK;
}

static kiln_status discover(trial *t, unsigned wide, kiln_call *call, kiln_artifact **artifact) {
  kiln_chooser chooser = {t->context, .mode = KILN_TUNE_STATIC};
  kiln_choice choice;
  KILN_TRY(bind_sample(t, wide, call));
  return t->defers ? kiln_discover(&chooser, kiln_deferring_steps(), call, artifact)
                   : kiln_resolve(&chooser, call, &choice, artifact);
}

/* Leaves the trial deferring if the model has such a plan. */
static kiln_status start_deferring(trial *t) {
  kiln_call call;
  t->defers = true;
  KILN_TRY(bind_sample(t, 0, &call));
  t->defers = !kiln_operator_declines(kiln_deferring_steps(), &call);
  return KILN_OK;
}

static kiln_status list_kernels(trial *t, unsigned wide, kiln_artifact *batch) {
  kiln_call call;
  kiln_artifact *artifact = NULL;
  KILN_TRY(discover(t, wide, &call, &artifact));
  return kiln_artifact_absorb(batch, artifact);
}

/* The two ends of the ladder, and the deferring plan, are compiled side by side. */
static kiln_status compile_ends(trial *t, kiln_artifact *batch) {
  KILN_TRY(list_kernels(t, 0, batch));
  KILN_TRY(list_kernels(t, KILN_ALL_STAGES, batch));
  KILN_TRY(start_deferring(t));
  if (t->defers) KILN_TRY(list_kernels(t, 0, batch));
  t->defers = false;
  return kiln_artifact_compile(batch, t->context->kernels);
}

/* The caller frees `values`, even after a failure. */
static kiln_status run(trial *t, unsigned wide, double **values) {
  kiln_call call;
  kiln_artifact *artifact = NULL;
  KILN_TRY(discover(t, wide, &call, &artifact));
  KILN_TRY(kiln_make_ready(t->context, &artifact, call.device));
  kiln_status status = kiln_execute(artifact, &call);
  if (status == KILN_OK) status = kiln_synchronize(call.device, t->stream);
  kiln_artifact_destroy(artifact);
  for (int i = 0; i < OUTPUTS && status == KILN_OK; i++) {
    if (!kiln_tensor_present(output_of(t, i))) continue;
    kiln_excerpt all;
    kiln_excerpt_choose(&all, output_of(t, i), INT64_MAX);
    status = kiln_excerpt_read(&all, output_of(t, i), &values[i]);
  }
  return status;
}

static kiln_status measure_error(trial *t, unsigned wide, double *used) {
  double *found[OUTPUTS] = {0};
  kiln_tolerance budget = {.atol = t->model->atol, .rtol = t->model->rtol, .norm = INFINITY};
  kiln_status status = run(t, wide, found);
  *used = 0;
  for (int i = 0; i < OUTPUTS; i++) {
    if (status == KILN_OK && found[i])
      *used = fmax(*used, kiln_compare(found[i], t->expected[i], kiln_tensor_elements(output_of(t, i)), budget).used);
    free(found[i]);
  }
  return status;
}

/* A larger call may get the deferring plan, which the sample is too small to choose. */
static kiln_status check_deferring(trial *t, unsigned *wide) {
  double used = 0;
  if (!*wide) KILN_TRY(start_deferring(t));
  if (t->defers) KILN_TRY(measure_error(t, 0, &used));
  if (*wide || used > KILN_HEADROOM) *wide |= KILN_WIDE_RESULTS;
  return KILN_OK;
}

static kiln_status climb(trial *t, unsigned *wide) {
  kiln_artifact batch = {0};
  kiln_status status = compile_ends(t, &batch);
  free(batch.kernels);
  KILN_TRY(status);
  kiln_tensor *input = input_of(t);
  KILN_TRY(allocate(input));
  KILN_TRY(kiln_copy(input->data, input->device, t->input.data, KILN_CPU, kiln_tensor_bytes(input), t->stream));
  for (int i = 0; i < OUTPUTS; i++)
    if (kiln_tensor_present(output_of(t, i))) KILN_TRY(allocate(output_of(t, i)));
  KILN_TRY(run(t, KILN_ALL_STAGES, t->expected));
  KILN_TRY(measure_error(t, *wide = 0, &t->used));
  /* TF32 has the range of fp32 and the digits of fp16, so it is tried only after an overflow. The last rung passes. */
  double used = t->used;
  for (int rung = isfinite(used) ? KILN_COUNT(ladder) : 0; rung < 2 * KILN_COUNT(ladder) && used > KILN_HEADROOM;
       rung++) {
    *wide = ladder[rung % KILN_COUNT(ladder)] | (rung < KILN_COUNT(ladder) ? KILN_WIDE_IS_TF32 : 0);
    if (!(*wide & HEAD) || kiln_wants_head(&t->args)) KILN_TRY(measure_error(t, *wide, &used));
  }
  return check_deferring(t, wide);
}

/* ---- Stored verdicts ---- */

/* NULL if there is nowhere to keep files. The name covers all that the verdict rests on. */
static char *verdict_path(const trial *t) {
  const kiln_model *model = t->model;
  kiln_call call;
  kiln_text facts = {0};
  if (!t->context->cache_dir ||
      kiln_call_bind(&call, &kiln_transformer_operation, &t->args.header, NULL, NULL) != KILN_OK)
    return NULL;
  kiln_call_describe(&call, &facts);
  kiln_text_add(&facts, " %a %a %a", model->atol, model->rtol, model->config.eps);
  kiln_hash parts[] = {model->digest, kiln_hash_bytes(t->input.data, kiln_tensor_bytes(&t->input)),
                       kiln_hash_bytes(kiln_text_get(&facts), facts.length)};
  kiln_hash key = kiln_hash_bytes(parts, sizeof parts);
  free(facts.data);
  return facts.failed ? NULL
                      : kiln_format("%s/precisions/sm_%d-%016" PRIx64 "%016" PRIx64 ".json", t->context->cache_dir,
                                    call.target->arch, key.high, key.low);
}

static kiln_status unpack_verdict(json_t *verdict, const char *path, unsigned *wide, double *used) {
  KILN_TRY(kiln_json_check_version(verdict, path, FORMAT_VERSION));
  *wide = 0;
  for (int stage = 0; stage < KILN_COUNT(stage_names); stage++) {
    const json_t *is_wide = json_object_get(json_object_get(verdict, "in_fp32"), stage_names[stage]);
    if (!json_is_boolean(is_wide))
      return KILN_FAIL(KILN_INVALID, "%s: it says nothing of %s", path, stage_names[stage]);
    *wide |= (unsigned)json_is_true(is_wide) << stage;
  }
  if (json_is_true(json_object_get(verdict, "products_in_tf32"))) *wide |= KILN_WIDE_IS_TF32;
  if (!json_is_true(json_object_get(verdict, "may_defer"))) *wide |= KILN_WIDE_RESULTS;
  const json_t *share = json_object_get(verdict, "budget_used_if_narrow");
  *used = json_is_number(share) ? json_number_value(share) : INFINITY;
  return KILN_OK;
}

kiln_status kiln_precision_read(const char *path, unsigned *wide, double *used) {
  json_t *verdict = NULL;
  KILN_TRY(kiln_json_read(path, MAX_FILE_BYTES, &verdict));
  kiln_status status = unpack_verdict(verdict, path, wide, used);
  json_decref(verdict);
  return status;
}

static kiln_status write_verdict(const trial *t, char *path, unsigned wide) {
  char *slash = strrchr(path, '/');
  *slash = '\0';
  kiln_status status = kiln_folder_create(path);
  *slash = '/';
  json_t *stages = json_object();
  for (int stage = 0; stage < KILN_COUNT(stage_names); stage++)
    json_object_set_new(stages, stage_names[stage], json_boolean(wide >> stage & 1));
  json_t *verdict =
      json_pack("{si sf sf so sb sb so?}", "version", FORMAT_VERSION, "atol", t->model->atol, "rtol", t->model->rtol,
                "in_fp32", stages, "products_in_tf32", kiln_wide_precision(wide) == KILN_PRECISION_TF32, "may_defer",
                !(wide & KILN_WIDE_RESULTS), "budget_used_if_narrow", json_real(t->used));
  if (status == KILN_OK) status = kiln_json_write(path, verdict);
  json_decref(verdict);
  return status;
}

static kiln_status decide(trial *t, char *path, unsigned *wide) {
  bool stored = path && kiln_file_exists(path);
  bool readable = stored && kiln_precision_read(path, wide, &t->used) == KILN_OK;
  if (readable && !t->context->winners.ignores_disk) return KILN_OK;
  if (stored && !readable) kiln_warn("%s; the file is left as it is, and not used", kiln_last_error());
  int mode = kiln_capture_relax();
  kiln_status status = climb(t, wide);
  kiln_capture_restore(mode);
  if (status == KILN_OK && path && stored == readable && write_verdict(t, path, *wide) != KILN_OK) {
    kiln_kernel_cache_unsaved(t->context->kernels, kiln_last_error());
    kiln_kernel_cache_warn(t->context->kernels);
  }
  return status;
}

/* ---- Deciding ---- */

static void warn_of_escalation(const trial *t) {
  const kiln_model *model = t->model;
  kiln_text stages = {0}, error = {0};
  for (int stage = 0; stage < KILN_COUNT(stage_names); stage++)
    if (model->wide >> stage & 1) kiln_text_add(&stages, "%s%s", stages.length ? " and " : "", stage_names[stage]);
  kiln_text_add(&error, isfinite(t->used) ? "use %.2g times" : "overflow, and so miss", t->used);
  kiln_warn("transformer: %s operands %s the budget (atol %g, rtol %g), so Kiln has escalated %s to %s",
            kiln_dtype_name(model->operand_dtype), kiln_text_get(&error), model->atol, model->rtol,
            (model->wide & (ATTENTION | FFN)) == (ATTENTION | FFN) ? "the model" : kiln_text_get(&stages),
            model->wide & KILN_WIDE_IS_TF32 ? "TF32" : "IEEE fp32");
  free(stages.data);
  free(error.data);
}

static kiln_status settle(trial *t, const kiln_load_options *options) {
  KILN_TRY(kiln_tensor_present(&options->sample) ? take_input(t, options->sample) : make_up_input(t));
  KILN_TRY(shape_call(t));
  char *path = verdict_path(t);
  unsigned wide = 0;
  kiln_status status = decide(t, path, &wide);
  free(path);
  if (status == KILN_DEVICE_ERROR) return status;
  t->model->wide = status == KILN_OK ? wide : KILN_ALL_STAGES;
  if (status != KILN_OK)
    kiln_warn("transformer: the budget cannot be checked, so the model runs in IEEE fp32: %s", kiln_last_error());
  else if (wide & KILN_ALL_STAGES)
    warn_of_escalation(t);
  return KILN_OK;
}

kiln_status kiln_model_meet_budget(kiln_model *model, const kiln_load_options *options) {
  if (model->operand_dtype == KILN_FLOAT32 || !(model->atol > 0 || model->rtol > 0)) return KILN_OK;
  trial t = {.model = model, .context = options->context, .stream = options->stream};
  if (!t.context) KILN_TRY(kiln_context_create(NULL, &t.context));
  kiln_status status = settle(&t, options);
  kiln_free(KILN_CPU, t.input.data);
  kiln_free(model->device, input_of(&t)->data);
  for (int i = 0; i < OUTPUTS; i++) {
    kiln_free(model->device, output_of(&t, i)->data);
    free(t.expected[i]);
  }
  if (!options->context) kiln_context_destroy(t.context);
  return status;
}
