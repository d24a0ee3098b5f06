#include "operator/family.h"

#include <stdio.h>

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
  return target->arch >= KILN_OLDEST_ARCH && target->arch >= family->min_arch &&
         (!family->max_arch || target->arch <= family->max_arch);
}

const char *kiln_operator_declines(kiln_operator op, const kiln_call *call) {
  if (!kiln_family_runs_on(op.family, call->target)) return "it is for another kind of device";
  return op.family->declines ? op.family->declines(call, op.config) : NULL;
}

kiln_operator_name kiln_operator_name_of(kiln_operator op) {
  kiln_operator_name name;
  size_t length = (size_t)snprintf(name.text, sizeof name.text, "%s", op.family->name);
  for (int i = 0; i < kiln_family_knob_count(op.family) && length < sizeof name.text; i++)
    length +=
        (size_t)snprintf(name.text + length, sizeof name.text - length, " %s=%d", op.family->knobs[i], op.config[i]);
  return name;
}
