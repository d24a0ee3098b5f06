#include "operator/family.h"

#include <stdio.h>
#include <string.h>

const char *const kiln_tier_names[] = {
    [KILN_TIER_CPU] = "cpu", [KILN_TIER_GENERAL] = "general", [KILN_TIER_TUNED] = "tuned"};

int kiln_family_knob_count(const kiln_family *family) {
  int count = 0;
  while (count < KILN_MAX_KNOBS && family->knobs[count]) count++;
  return count;
}

int kiln_family_operator_count(const kiln_family *family) { return family->config_count ? family->config_count : 1; }

kiln_operator kiln_family_operator(const kiln_family *family, int index) {
  const int *configs = family->configs;
  return (kiln_operator){family, configs ? configs + (ptrdiff_t)index * kiln_family_knob_count(family) : NULL};
}

bool kiln_family_runs_on(const kiln_family *family, const kiln_target *target) {
  if (family->tier == KILN_TIER_CPU) return target->arch == 0;
  return target->arch >= KILN_OLDEST_ARCH && target->arch >= family->min_arch && target->arch != family->except_arch &&
         (!family->max_arch || target->arch <= family->max_arch);
}

kiln_targets_text kiln_family_targets(const kiln_family *family) {
  kiln_targets_text targets = {"cpu"};
  if (family->tier == KILN_TIER_CPU) return targets;
  int oldest = family->min_arch > KILN_OLDEST_ARCH ? family->min_arch : KILN_OLDEST_ARCH;
  if (family->max_arch == oldest)
    snprintf(targets.text, sizeof targets.text, "sm_%d", oldest);
  else if (family->max_arch)
    snprintf(targets.text, sizeof targets.text, "sm_%d to sm_%d", oldest, family->max_arch);
  else if (family->except_arch)
    snprintf(targets.text, sizeof targets.text, "sm_%d and later, except sm_%d", oldest, family->except_arch);
  else
    snprintf(targets.text, sizeof targets.text, "sm_%d and later", oldest);
  return targets;
}

const char *kiln_operator_declines(kiln_operator op, const kiln_call *call) {
  if (!kiln_family_runs_on(op.family, call->target)) return "it is for another kind of device";
  const kiln_family_definition *own = op.family->definition;
  if (own && own->declines) return own->declines(own->user, &call->args.header, op.config);
  return op.family->declines ? op.family->declines(call, op.config) : NULL;
}

kiln_status kiln_operator_check_call(kiln_operator op, const kiln_call *call) {
  const char *reason = kiln_operator_declines(op, call);
  if (!reason) return KILN_OK;
  return KILN_FAIL(KILN_UNSUPPORTED, "%s declines the call: %s", kiln_operator_name_of(op).text, reason);
}

bool kiln_operator_is_exact(kiln_operator op, const kiln_call *call) {
  const kiln_field *first = call->operation->fields;
  if (op.family->tier != KILN_TIER_TUNED) return true;
  if (first->type != KILN_FIELD_INPUT || op.family->definition) return false;
  kiln_call exact = *call;
  exact.options.precision = KILN_PRECISION_IEEE;
  return kiln_call_tensor(call, first)->dtype == KILN_FLOAT32 && !kiln_operator_declines(op, &exact);
}

json_t *kiln_operator_identity(kiln_operator op) {
  json_t *knobs = json_object();
  for (int i = 0; i < kiln_family_knob_count(op.family); i++)
    json_object_set_new(knobs, op.family->knobs[i], json_integer(op.config[i]));
  return json_pack("{ss si so}", "family", op.family->name, "revision", op.family->revision, "knobs", knobs);
}

bool kiln_operator_is(kiln_operator op, const json_t *identity) {
  const char *family = json_string_value(json_object_get(identity, "family"));
  const json_t *knobs = json_object_get(identity, "knobs");
  int count = kiln_family_knob_count(op.family);
  if (!family || strcmp(family, op.family->name) != 0 || json_object_size(knobs) != (size_t)count) return false;
  for (int i = 0; i < count; i++) {
    const json_t *value = json_object_get(knobs, op.family->knobs[i]);
    if (!json_is_integer(value) || json_integer_value(value) != op.config[i]) return false;
  }
  return true;
}

kiln_operator_name kiln_operator_name_of(kiln_operator op) {
  kiln_operator_name name;
  size_t length = (size_t)snprintf(name.text, sizeof name.text, "%s", op.family->name);
  for (int i = 0; i < kiln_family_knob_count(op.family) && length < sizeof name.text; i++)
    length +=
        (size_t)snprintf(name.text + length, sizeof name.text - length, " %s=%d", op.family->knobs[i], op.config[i]);
  return name;
}
