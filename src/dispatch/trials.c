#include "dispatch/trials.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/notation.h"
#include "base/process.h"
#include "device/nvrtc.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 1 << 20, DEFAULT_TIMEOUT = 300 };

kiln_status kiln_trials_open(kiln_trials *trials, const char *cache_dir) {
  const char *command = kiln_environment("KILN_COMMAND"), *timeout = kiln_environment("KILN_CHECK_TIMEOUT");
  int forced = 0;
  KILN_TRY(kiln_forced_arch(&forced));
  *trials = (kiln_trials){.cache_dir = cache_dir,
                          .command = command ? kiln_format("%s", command) : NULL,
                          .timeout = DEFAULT_TIMEOUT,
                          .trusts = forced || kiln_environment_flag("KILN_TRUST_UNTRIED"),
                          .mutex = KILN_MUTEX_INIT,
                          .records = json_object(),
                          .warned = json_object()};
  if (timeout && (!kiln_parse_real(timeout, &trials->timeout) || !isfinite(trials->timeout) || trials->timeout < 0))
    return KILN_FAIL(KILN_INVALID, "KILN_CHECK_TIMEOUT is \"%s\"; it must be a number of seconds", timeout);
  return trials->records && trials->warned ? KILN_OK : KILN_NO_MEMORY();
}

void kiln_trials_close(kiln_trials *trials) {
  free(trials->command);
  json_decref(trials->records);
  json_decref(trials->warned);
}

/* ---- Records ---- */

typedef struct {
  kiln_trials *trials;
  const kiln_family *family;
  const kiln_target *gpu;
  char name[256]; /* such as NVIDIA-B200.gemm_sm100.0.kiln-0.1.0.json */
} trial;

static trial trial_of(kiln_trials *trials, const kiln_family *family, const kiln_target *target) {
  trial t = {trials, family, kiln_target_whole(target)};
  snprintf(t.name, sizeof t.name, "%s.%s.%d.kiln-%s.json", kiln_target_file_name(t.gpu).text, family->name,
           family->revision, kiln_version());
  return t;
}

/* NULL if there is nowhere to keep files. The caller frees it. */
static char *path_of(const trial *t, const char *name) {
  return t->trials->cache_dir ? kiln_format("%s/checks/%s", t->trials->cache_dir, name) : NULL;
}

static bool says(const json_t *record, const char *key, const char *text) {
  const char *found = json_string_value(json_object_get(record, key));
  return found && strcmp(found, text) == 0;
}

static bool has_passed(const json_t *record) { return says(record, "outcome", "passed"); }
static bool is_final(const json_t *record) { return has_passed(record) || says(record, "outcome", "failed"); }

/* The outcome is "started", "passed" or "failed". */
static json_t *make_record(const trial *t, const char *outcome, const char *reason) {
  return json_pack("{si ss ss si ss si ss so* sI}", "version", FORMAT_VERSION, "kiln", kiln_version(), "gpu",
                   t->gpu->name, "arch", t->gpu->arch, "family", t->family->name, "revision", t->family->revision,
                   "outcome", outcome, "reason", json_string(reason), "time", (json_int_t)time(NULL));
}

/* A file that is damaged, or of another format or trial, counts as none. */
static json_t *read_record(const trial *t) {
  char *path = path_of(t, t->name);
  json_t *record = NULL;
  bool fits = path && kiln_json_read(path, MAX_FILE_BYTES, &record) == KILN_OK &&
              kiln_json_check_version(record, path, FORMAT_VERSION) == KILN_OK && says(record, "gpu", t->gpu->name) &&
              says(record, "family", t->family->name) &&
              json_integer_value(json_object_get(record, "revision")) == t->family->revision;
  free(path);
  if (!fits) json_decref(record);
  return fits ? record : NULL;
}

/* Takes over the record, which holds for this process even if it cannot be written. */
static kiln_status keep(const trial *t, json_t *record) {
  if (json_object_set_new_nocheck(t->trials->records, t->name, record) != 0) return KILN_NO_MEMORY();
  char *folder = path_of(t, ""), *path = path_of(t, t->name);
  kiln_status status = folder && path
                           ? kiln_folder_create(folder)
                           : KILN_FAIL(KILN_IO_ERROR, "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  if (status == KILN_OK) status = kiln_json_write(path, record);
  free(folder);
  free(path);
  return status;
}

/* What this process knows, brought up to date with any verdict in the store. It is borrowed, and may be NULL. */
static const json_t *look_up(const trial *t) {
  json_t *known = json_object_get(t->trials->records, t->name), *stored = has_passed(known) ? NULL : read_record(t);
  if (is_final(stored)) json_object_set_nocheck(t->trials->records, t->name, stored);
  json_decref(stored);
  return json_object_get(t->trials->records, t->name);
}

kiln_status kiln_trials_store(kiln_trials *trials, const kiln_family *family, const kiln_target *gpu,
                              const char *failure) {
  trial t = trial_of(trials, family, gpu);
  kiln_mutex_lock(&trials->mutex);
  kiln_status status = keep(&t, make_record(&t, failure ? "failed" : "passed", failure));
  kiln_mutex_unlock(&trials->mutex);
  return status;
}

/* ---- Running the command ---- */

/* False if another process has started it, and may still be at it. */
static bool claim(const trial *t) {
  char *folder = path_of(t, ""), *path = path_of(t, "lock");
  kiln_lock lock = folder && path && kiln_folder_create(folder) == KILN_OK ? kiln_lock_take(path) : (kiln_lock){-1};
  json_t *stored = read_record(t);
  double age = (double)time(NULL) - json_number_value(json_object_get(stored, "time"));
  bool mine = !stored || (!is_final(stored) && fabs(age) > t->trials->timeout + 1);
  if (mine) keep(t, make_record(t, "started", NULL));
  kiln_lock_release(lock);
  json_decref(stored);
  free(folder);
  free(path);
  return mine;
}

/* It lies beside the library, or in the bin folder of the same prefix. */
static char *find_command(const kiln_trials *trials) {
  static const char here = 0;
  if (trials->command) return kiln_format("%s", trials->command);
  char *folder = kiln_folder_of_code(&here), *path = folder ? kiln_format("%s/kiln", folder) : NULL;
  if (path && !kiln_file_exists(path)) {
    free(path);
    path = kiln_format("%s/../bin/kiln", folder);
  }
  free(folder);
  return path;
}

/* The command must find this process's NVRTC, which may have come with a Python package. */
static char *library_path_setting(void) {
  const char *usual = kiln_environment("LD_LIBRARY_PATH");
  char *folder = kiln_nvrtc_folder();
  char *setting = folder ? kiln_format("LD_LIBRARY_PATH=%s%s%s", folder, usual ? ":" : "", usual ? usual : "") : NULL;
  free(folder);
  return setting;
}

static kiln_ending run_command(const trial *t, int device) {
  const char *cache_dir = t->trials->cache_dir;
  char ordinal[16], *command = find_command(t->trials), *libraries = library_path_setting();
  char *cache = cache_dir ? kiln_format("KILN_CACHE_DIR=%s", cache_dir) : NULL;
  snprintf(ordinal, sizeof ordinal, "%d", device);
  const char *words[] = {command, "check", "--family", t->family->name, "--device", ordinal, NULL};
  const char *settings[] = {libraries, cache, NULL};
  if (!command) kiln_set_error("the kiln command was not found; set KILN_COMMAND to its path");
  kiln_ending ending =
      command && libraries ? kiln_process_run(words, settings, t->trials->timeout) : KILN_PROCESS_GAVE_UP;
  free(command);
  free(libraries);
  free(cache);
  return ending;
}

/* The command stores its own verdict if it can. One that gave up without any is left to a later process. */
static void run_trial(const trial *t, int device) {
  kiln_ending ending = run_command(t, device);
  const char *outcome = ending == KILN_PROCESS_SUCCEEDED ? "passed"
                        : ending == KILN_PROCESS_BROKE   ? "failed"
                                                         : "started";
  json_t *record = make_record(t, outcome, ending == KILN_PROCESS_SUCCEEDED ? NULL : kiln_last_error());
  if (is_final(look_up(t)))
    json_decref(record);
  else
    keep(t, record);
}

/* ---- Screening ---- */

static bool needs_trial(const kiln_trials *trials, const kiln_family *family, const kiln_target *target) {
  return family->untried && !trials->trusts && kiln_target_is_here(target);
}

static char *warning_of(const trial *t, const json_t *record) {
  const char *reason = json_string_value(json_object_get(record, "reason")), *name = t->family->name;
  return kiln_format("%s is not used until it has passed a check on %s, and %s%s%s. `kiln check --family %s --report` "
                     "runs one",
                     name, t->gpu->name, is_final(record) ? "it has failed one" : "none has finished",
                     reason ? ": " : "", reason ? reason : "", name);
}

static bool passes(const trial *t, int device, kiln_trial_effort effort) {
  kiln_trials *trials = t->trials;
  kiln_mutex_lock(&trials->mutex);
  if (!look_up(t) && effort == KILN_TRIALS_START && trials->timeout > 0 && claim(t)) run_trial(t, device);
  const json_t *record = json_object_get(trials->records, t->name);
  bool passed = has_passed(record),
       warns = !passed && effort != KILN_TRIALS_LOOK && !json_object_get(trials->warned, t->name);
  char *warning = warns ? warning_of(t, record) : NULL;
  if (warns) json_object_set_new_nocheck(trials->warned, t->name, json_true());
  kiln_mutex_unlock(&trials->mutex);
  if (warning) kiln_warn("%s", warning);
  free(warning);
  return passed;
}

/* Moves a family's accepting candidates to the end. */
static void hold_back(const kiln_family *family, kiln_candidate *candidates, int count) {
  for (int i = count - 1; i >= 0; i--) {
    kiln_candidate held = candidates[i];
    if (held.op.family != family || held.declined) continue;
    held.declined = "it is untried, and has not passed `kiln check` on this GPU model";
    memmove(&candidates[i], &candidates[i + 1], (size_t)(count - 1 - i) * sizeof *candidates);
    candidates[count - 1] = held;
  }
}

bool kiln_trials_screen(kiln_trials *trials, const kiln_call *call, kiln_trial_effort effort,
                        kiln_candidate *candidates, int count) {
  bool any = false;
  for (int i = 0; i < count && !candidates[i].declined; i++) {
    const kiln_family *family = candidates[i].op.family;
    if (!needs_trial(trials, family, call->target)) continue;
    trial t = trial_of(trials, family, call->target);
    if (passes(&t, call->device, effort)) continue;
    hold_back(family, candidates, count);
    any = true, i--;
  }
  return any;
}

bool kiln_trials_allow(kiln_trials *trials, const kiln_family *family, const kiln_target *target) {
  if (!needs_trial(trials, family, target)) return true;
  trial t = trial_of(trials, family, target);
  return passes(&t, 0, KILN_TRIALS_LOOK);
}
