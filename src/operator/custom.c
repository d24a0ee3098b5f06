#include "operator/custom.h"

#include "base/header.h"
#include "base/integer.h"
#include "operator/job.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 47, NAME_SIZE = 64, MAX_CONFIGS = 256, MAX_SOURCE_BYTES = 1 << 20, MAX_THREADS = 1024 };

typedef struct {
  kiln_family family;
  kiln_family_definition definition; /* for its callbacks */
  char name[NAME_SIZE], file[NAME_SIZE], knobs[KILN_MAX_KNOBS][NAME_SIZE];
  char defines[KILN_MAX_DEFINES][NAME_SIZE]; /* the knobs', and then the baked fields' */
  int configs[MAX_CONFIGS * KILN_MAX_KNOBS];
  char source[];
} custom_family;

void kiln_family_definition_init(kiln_family_definition *definition, size_t size) {
  kiln_header_init((kiln_header *)definition, KILN_KIND_FAMILY, size);
}

static bool is_baked(const kiln_field *field) { return kiln_field_is_tensor(field) || kiln_field_is_mode(field); }

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_family_definition *definition = kiln_job_operator(job).family->definition;
  return definition->run(definition->user, job, &call->args.header, config);
}

kiln_status kiln_job_launch_own(kiln_job *job, int64_t blocks, int32_t threads, int32_t shared_bytes,
                                const void *params) {
  kiln_operator op = kiln_job_operator(job);
  const custom_family *own = (const custom_family *)op.family;
  const kiln_call *call = kiln_job_current_call(job);
  if (blocks < 1 || threads < 1 || threads > MAX_THREADS || shared_bytes < 0 ||
      shared_bytes > call->target->shared_bytes || !params)
    return KILN_FAIL(
        KILN_INVALID,
        "%s: a launch needs parameters, a block or more, 1 to %d threads and at most %d bytes of shared memory",
        own->name, MAX_THREADS, call->target->shared_bytes);

  kiln_kernel_spec kernel = {
      .file = own->file, .text = own->source, .entry = own->name, .threads = threads, .shared_bytes = shared_bytes};
  int count = 0;
  for (; count < kiln_family_knob_count(op.family); count++)
    kernel.defines[count] = (kiln_define){own->defines[count], op.config[count]};
  for (int i = 0; i < call->operation->field_count; i++) {
    const kiln_field *field = &call->operation->fields[i];
    const void *member = kiln_member(&call->args.header, field->offset);
    if (!is_baked(field)) continue;
    int value = kiln_field_is_tensor(field) ? ((const kiln_tensor *)member)->dtype : *(const int32_t *)member;
    kernel.defines[count] = (kiln_define){own->defines[count], value};
    count++;
  }
  return kiln_job_launch(job, &kernel, blocks, params);
}

/* Names go into the compiler's options and into file names. */
static kiln_status copy_identifier(char *to, const char *name, const char *what) {
  static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";
  if (!name || !*name || isdigit((unsigned char)*name) || name[strspn(name, allowed)] || strlen(name) > MAX_NAME)
    return KILN_FAIL(KILN_INVALID, "%s is \"%.64s\"; it must be an identifier of at most %d characters", what,
                     name ? name : "", MAX_NAME);
  snprintf(to, NAME_SIZE, "%s", name);
  return KILN_OK;
}

static kiln_status add_define(custom_family *own, int index, const char *name, const char *suffix) {
  static const char *const taken[] = {"THREADS", "BLOCKS_PER_SM", "CLUSTER", "SHARED_BYTES"};
  if (index == KILN_MAX_DEFINES)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: its knobs and its operation's fields come to more than %d", own->name,
                     index);
  char *define = own->defines[index];
  snprintf(define, NAME_SIZE, "%.*s%s", MAX_NAME, name, suffix);
  for (char *at = define; *at; at++)
    if (*at >= 'a' && *at <= 'z') *at = (char)(*at - 'a' + 'A');
  bool repeated = false;
  for (int i = 0; i < index; i++) repeated |= strcmp(define, own->defines[i]) == 0;
  for (int i = 0; i < KILN_COUNT(taken); i++) repeated |= strcmp(define, taken[i]) == 0;
  return repeated ? KILN_FAIL(KILN_INVALID, "%s: %s would be defined twice; rename the knob", own->name, define)
                  : KILN_OK;
}

static kiln_status copy_names(custom_family *own, const kiln_family_definition *given) {
  KILN_TRY(copy_identifier(own->name, given->name, "a family's name"));
  snprintf(own->file, sizeof own->file, "%.*s.cu", MAX_NAME, given->name);
  int count = 0;
  for (; count < given->knob_count; count++) {
    KILN_TRY(copy_identifier(own->knobs[count], given->knobs[count], "a knob's name"));
    KILN_TRY(add_define(own, count, given->knobs[count], ""));
    own->family.knobs[count] = own->knobs[count];
  }
  const kiln_operation *operation = own->family.operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->type == KILN_FIELD_HANDLE)
      return KILN_FAIL(KILN_UNSUPPORTED, "%s: %s takes a %s, whose insides are Kiln's own", own->name, operation->name,
                       field->name);
    if (is_baked(field)) KILN_TRY(add_define(own, count++, field->name, kiln_field_is_tensor(field) ? "_DTYPE" : ""));
  }
  return KILN_OK;
}

static kiln_status check_definition(const kiln_family_definition *given) {
  if (!given->source || !given->run) return KILN_FAIL(KILN_INVALID, "a family needs a source and a run function");
  if (strlen(given->source) > MAX_SOURCE_BYTES)
    return KILN_FAIL(KILN_INVALID, "a family's source is at most %d bytes", MAX_SOURCE_BYTES);
  if (given->knob_count == 0 && given->config_count == 0) return KILN_OK;
  if (given->knob_count < 1 || given->knob_count > KILN_MAX_KNOBS || !given->knobs)
    return KILN_FAIL(KILN_INVALID, "a family with configurations needs 1 to %d named knobs", KILN_MAX_KNOBS);
  if (given->config_count < 1 || given->config_count > MAX_CONFIGS || !given->configs)
    return KILN_FAIL(KILN_INVALID, "a family with knobs needs 1 to %d configurations", MAX_CONFIGS);
  return KILN_OK;
}

kiln_status kiln_custom_create(const kiln_family_definition *given, const kiln_operation *operation,
                               const kiln_family **family) {
  KILN_TRY(check_definition(given));
  size_t source_size = strlen(given->source) + 1;
  custom_family *own = calloc(1, sizeof *own + source_size);
  if (!own) return KILN_NO_MEMORY();
  own->definition = *given;
  memcpy(own->source, given->source, source_size);
  size_t config_bytes = (size_t)given->config_count * given->knob_count * sizeof(int);
  if (config_bytes) memcpy(own->configs, given->configs, config_bytes);

  uint64_t content = kiln_hash_bytes(own->source, source_size).low ^ kiln_hash_bytes(own->configs, config_bytes).high;
  own->family = (kiln_family){.name = own->name,
                              .operation = operation,
                              .tier = KILN_TIER_TUNED,
                              .revision = (int)((content + (uint32_t)given->revision) & INT32_MAX),
                              .min_arch = given->min_arch,
                              .max_arch = given->max_arch,
                              .configs = own->configs,
                              .config_count = given->config_count,
                              .run = run,
                              .definition = &own->definition};
  kiln_status status = copy_names(own, given);
  if (status == KILN_OK)
    *family = &own->family;
  else
    free(own);
  return status;
}

void kiln_custom_destroy(const kiln_family *family) { free((void *)family); }
