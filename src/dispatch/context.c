#include "dispatch/context.h"

#include "base/header.h"
#include "operator/custom.h"

#include <stdlib.h>
#include <string.h>

void kiln_settings_init(kiln_settings *settings, size_t size) {
  kiln_header_init((kiln_header *)settings, KILN_KIND_SETTINGS, size);
}

static char *find_cache_dir(const char *given) {
  const char *folder = given && *given ? given : kiln_environment("KILN_CACHE_DIR");
  if (folder) return kiln_format("%s", folder);
  if ((folder = kiln_environment("XDG_CACHE_HOME"))) return kiln_format("%s/kiln", folder);
  if ((folder = kiln_environment("HOME"))) return kiln_format("%s/.cache/kiln", folder);
  return NULL;
}

/* What is measured on a GPU that stands in for another says nothing of either, and so is kept apart. */
static kiln_status choose_cache_dir(const char *given, char **folder) {
  int forced;
  KILN_TRY(kiln_forced_arch(&forced));
  char *usual = find_cache_dir(given);
  *folder = usual && forced ? kiln_format("%s/forced/sm_%d", usual, forced) : usual;
  if (*folder != usual) free(usual);
  return KILN_OK;
}

static kiln_status read_tune_mode(int32_t *mode) {
  const char *name = kiln_environment("KILN_TUNE_MODE");
  for (*mode = KILN_TUNE_TUNED; kiln_tune_mode_names[*mode]; ++*mode)
    if (!name || strcmp(name, kiln_tune_mode_names[*mode]) == 0) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "KILN_TUNE_MODE is \"%s\"; it must be tuned, running or static", name);
}

/* The mutex is held, unless the context is still being made. */
static kiln_status add_family(kiln_context *context, const kiln_family *family) {
  int first = context->operator_count, count = kiln_family_operator_count(family);
  for (int i = 0; family->definition && i < first; i++)
    if (strcmp(context->operators[i].op.family->name, family->name) == 0)
      return KILN_FAIL(KILN_INVALID, "there is already a family named %s", family->name);
  if (first + count > KILN_MAX_OPERATORS)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: a context holds at most %d operators", family->name, KILN_MAX_OPERATORS);
  for (int i = 0; i < count; i++) {
    context->operators[first + i].op = kiln_family_operator(family, i);
    context->operators[first + i].context = context;
  }
  context->operator_count = first + count;
  return KILN_OK;
}

static kiln_status set_up(kiln_context *context, const kiln_settings *settings) {
  kiln_mutex_init(&context->mutex);
  kiln_mutex_init(&context->memo.mutex);
  for (int i = 0; i < context->catalog->operation_count; i++)
    context->by_id[context->catalog->operations[i]->id % KILN_INDEXED_OPERATIONS] = context->catalog->operations[i];
  KILN_TRY(choose_cache_dir(settings->cache_dir, &context->cache_dir));
  context->requires_winners = kiln_environment_flag("KILN_REQUIRE_TUNE_CACHE");
  context->trace = kiln_environment_flag("KILN_DEBUG_TUNE");
  KILN_TRY(read_tune_mode(&context->tune_mode));
  KILN_TRY(kiln_winners_open(&context->winners, context->cache_dir, kiln_environment_flag("KILN_FORCE_CACHE_UPDATE")));
  KILN_TRY(kiln_trials_open(&context->trials, context->cache_dir));
  KILN_TRY(kiln_recorder_open(&context->recorder, kiln_environment("KILN_RECORD_MANIFEST")));
  for (int i = 0; i < context->catalog->family_count; i++) KILN_TRY(add_family(context, context->catalog->families[i]));
  return kiln_kernel_cache_create(context->cache_dir, &context->kernels);
}

kiln_status kiln_context_open(const kiln_catalog *catalog, const kiln_settings *settings, kiln_context **context) {
  if (!context) return KILN_FAIL(KILN_INVALID, "there is nowhere to put the context: the pointer is NULL");
  *context = NULL;
  kiln_settings full;
  kiln_settings_init(&full, sizeof full);
  if (settings) KILN_TRY(kiln_header_read(&full.header, &settings->header, "settings"));

  kiln_context *created = calloc(1, sizeof *created);
  if (!created) return KILN_NO_MEMORY();
  created->catalog = catalog;
  kiln_status status = set_up(created, &full);
  if (status == KILN_OK)
    *context = created;
  else
    kiln_context_destroy(created);
  return status;
}

void kiln_context_destroy(kiln_context *context) {
  if (!context) return;
  for (size_t i = 0; i < context->plans.capacity; i++) {
    for (kiln_plan *plan = context->plans.slots[i].value, *next; plan; plan = next) {
      next = plan->next;
      kiln_artifact_destroy(plan->artifact);
      free(plan);
    }
  }
  free(context->plans.slots);
  kiln_memo_clear(&context->memo);
  kiln_kernel_cache_destroy(context->kernels);
  for (int i = context->operator_count - 1; i >= 0; i--) {
    kiln_operator op = context->operators[i].op;
    json_decref(context->operators[i].metadata);
    if (op.family->definition && op.config == op.family->configs) kiln_custom_destroy(op.family);
  }
  kiln_recorder_close(&context->recorder);
  kiln_trials_close(&context->trials);
  kiln_winners_close(&context->winners);
  free(context->cache_dir);
  free(context);
}

static kiln_status check_context(const kiln_context *context) {
  return context ? KILN_OK : KILN_FAIL(KILN_INVALID, "the context is NULL");
}

/* Has each plan looked at again by its next call. */
static void unsettle_plans(kiln_context *context) {
  for (size_t i = 0; i < context->plans.capacity; i++) {
    for (kiln_plan *plan = context->plans.slots[i].value; plan; plan = plan->next) {
      plan->mode = KILN_TUNE_STATIC;
      plan->review_at = 0;
      plan->provisional = plan->artifact->arch != 0;
    }
  }
}

kiln_status kiln_family_register(kiln_context *context, const kiln_family_definition *definition) {
  kiln_family_definition full;
  const kiln_operation *operation = NULL;
  const kiln_family *family = NULL;
  kiln_family_definition_init(&full, sizeof full);
  KILN_TRY(check_context(context));
  KILN_TRY(kiln_header_read(&full.header, (const kiln_header *)definition, "family's settings"));
  KILN_TRY(kiln_catalog_find(context->catalog, full.operation, &operation));
  KILN_TRY(kiln_custom_create(&full, operation, &family));
  kiln_mutex_lock(&context->mutex);
  kiln_status status = add_family(context, family);
  if (status == KILN_OK) unsettle_plans(context);
  kiln_mutex_unlock(&context->mutex);
  if (status != KILN_OK) kiln_custom_destroy(family);
  return status;
}

kiln_status kiln_set_num_sms(kiln_context *context, int32_t count) {
  KILN_TRY(check_context(context));
  if (count < 0) return KILN_FAIL(KILN_INVALID, "num_sms is %d; it must be positive, or 0 for all of them", count);
  for (int device = 0; count && device < kiln_gpu_count(); device++) {
    kiln_call call;
    KILN_TRY(kiln_target_of_device(device, &call.target));
    KILN_TRY(kiln_call_limit_sms(&call, count));
  }
  context->num_sms = count;
  return KILN_OK;
}

int32_t kiln_get_num_sms(const kiln_context *context, int32_t device) {
  const kiln_target *target = NULL;
  if (context && context->num_sms) return context->num_sms;
  return kiln_target_of_device(device, &target) == KILN_OK ? target->sm_count : 0;
}

void kiln_freeze(kiln_context *context) {
  if (context) context->frozen = true;
}

kiln_status kiln_save_manifest(kiln_context *context, const char *path) {
  KILN_TRY(check_context(context));
  return path ? kiln_recorder_save(&context->recorder, path) : KILN_FAIL(KILN_INVALID, "the manifest's path is NULL");
}

const kiln_operator *kiln_context_listing(const kiln_context *context, kiln_operator op) {
  const kiln_listing *listing = context->operators;
  while (!kiln_operator_equal(listing->op, op)) listing++;
  return &listing->op;
}

kiln_status kiln_context_bind(const kiln_context *context, const kiln_header *args, const kiln_options *options,
                              const char *target, kiln_call *call) {
  const kiln_operation *operation = NULL;
  const kiln_target *named = NULL;
  KILN_TRY(kiln_context_operation(context, args, &operation));
  if (target) KILN_TRY(kiln_target_named(target, &named));
  KILN_TRY(kiln_call_bind(call, operation, args, options, named));
  int num_sms = context->num_sms;
  bool own_budget = options && options->header.size > offsetof(kiln_options, num_sms) && options->num_sms;
  return num_sms && !own_budget ? kiln_call_limit_sms(call, num_sms) : KILN_OK;
}

kiln_status kiln_catalog_find(const kiln_catalog *catalog, int32_t id, const kiln_operation **operation) {
  for (int i = 0; i < catalog->operation_count; i++) {
    *operation = catalog->operations[i];
    if ((*operation)->id == id) return KILN_OK;
  }
  return KILN_FAIL(KILN_INVALID, "Kiln %s has no operation %d", kiln_version(), id);
}

kiln_status kiln_catalog_operation(const kiln_catalog *catalog, const kiln_header *args,
                                   const kiln_operation **operation) {
  KILN_TRY(kiln_header_check(args, "arguments"));
  return kiln_catalog_find(catalog, args->kind, operation);
}

kiln_status kiln_context_operation(const kiln_context *context, const kiln_header *args,
                                   const kiln_operation **operation) {
  KILN_TRY(check_context(context));
  KILN_TRY(kiln_header_check(args, "arguments"));
  *operation = context->by_id[(uint32_t)args->kind % KILN_INDEXED_OPERATIONS];
  return *operation && (*operation)->id == args->kind ? KILN_OK
                                                      : kiln_catalog_find(context->catalog, args->kind, operation);
}
