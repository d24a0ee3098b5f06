#include "cli/findings.h"

#include "check/pattern.h"
#include "device/driver.h"
#include "device/nvrtc.h"

#include <stdio.h>

enum { FORMAT_VERSION = 1 };

static const char *const outcome_names[] = {
    [KILN_PASSED] = "passed", [KILN_FAILED] = "failed", [KILN_SKIPPED] = "skipped"};

json_t *cli_findings_start(int device, uint64_t seed) {
  const kiln_target *target = NULL;
  kiln_nvrtc_info nvrtc = {0};
  if (kiln_target_of_device(device, &target) != KILN_OK) return NULL;
  if (target->arch) kiln_nvrtc_open(&nvrtc);
  return json_pack("{si ss s{ss si si si} si si sI s{}}", "version", FORMAT_VERSION, "kiln", kiln_version(), "device",
                   "name", target->name, "arch", target->arch, "sms", target->sm_count, "shared_bytes",
                   target->shared_bytes, "driver", target->arch ? kiln_driver.version : 0, "nvrtc",
                   1000 * nvrtc.major + 10 * nvrtc.minor, "seed", (json_int_t)seed, "families");
}

static json_t *entry_of(json_t *findings, const kiln_family *family) {
  json_t *families = json_object_get(findings, "families");
  if (!json_object_get(families, family->name))
    json_object_set_new(families, family->name,
                        json_pack("{si sb si si si si s[]}", "revision", family->revision, "untried", family->untried,
                                  "cases", 0, "passed", 0, "failed", 0, "skipped", 0, "problems"));
  return json_object_get(families, family->name);
}

static json_int_t count_of(const json_t *entry, const char *key) {
  return json_integer_value(json_object_get(entry, key));
}

static void count_one(json_t *entry, const char *key) {
  json_object_set_new(entry, key, json_integer(count_of(entry, key) + 1));
}

void cli_findings_expect(json_t *findings, const kiln_suite *suite) {
  for (int i = 0; i < suite->case_count; i++) count_one(entry_of(findings, suite->cases[i].op.family), "cases");
}

void cli_findings_add(json_t *findings, const kiln_family *family, kiln_outcome outcome, const char *subject,
                      const char *reason) {
  if (outcome == KILN_RUNNING) {
    json_object_set_new(findings, "unfinished_after", json_string(subject));
    return;
  }
  json_t *entry = entry_of(findings, family);
  count_one(entry, outcome_names[outcome]);
  if (outcome != KILN_PASSED)
    json_array_append_new(json_object_get(entry, "problems"),
                          json_pack("{ss so? so?}", "outcome", outcome_names[outcome], "subject", json_string(subject),
                                    "reason", json_string(reason)));
}

static bool is_whole(const kiln_family *family, const char *pattern) {
  for (int i = 0; i < kiln_family_operator_count(family); i++)
    if (!kiln_operator_matches(kiln_family_operator(family, i), pattern)) return false;
  return true;
}

void cli_findings_store_verdicts(const json_t *findings, const kiln_suite *suite) {
  const kiln_catalog *catalog = suite->context->catalog;
  const kiln_target *gpu = NULL;
  if (kiln_target_of_device(suite->device, &gpu) != KILN_OK) return;
  for (int i = 0; i < catalog->family_count; i++) {
    const kiln_family *family = catalog->families[i];
    const json_t *entry = json_object_get(json_object_get(findings, "families"), family->name);
    json_int_t cases = count_of(entry, "cases"), failed = count_of(entry, "failed");
    if (!family->untried || !is_whole(family, suite->pattern) ||
        !(failed || (cases && count_of(entry, "passed") == cases)))
      continue;
    char failure[64];
    snprintf(failure, sizeof failure, "%" JSON_INTEGER_FORMAT " of %" JSON_INTEGER_FORMAT " cases failed", failed,
             cases);
    if (kiln_trials_store(&suite->context->trials, family, gpu, failed ? failure : NULL) != KILN_OK)
      kiln_warn("the verdict on %s is not stored: %s", family->name, kiln_last_error());
  }
}
