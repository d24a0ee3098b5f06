#include "dispatch/manifest.h"

#include "base/file.h"
#include "base/folder.h"

#include <stdlib.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 64 << 20 };

static kiln_status check_calls(const json_t *manifest, const char *path) {
  KILN_TRY(kiln_json_check_version(manifest, path, FORMAT_VERSION));
  const json_t *calls = json_object_get(manifest, "calls");
  if (!json_is_array(calls))
    return KILN_FAIL(KILN_INVALID, "%s: \"calls\" is %s, but must be a list", path, kiln_json_text_of(calls).text);
  for (size_t i = 0; i < json_array_size(calls); i++)
    if (!json_is_string(json_array_get(calls, i)))
      return KILN_FAIL(KILN_INVALID, "%s: call %zu is %s, but must be a string such as \"gemm M=1..512 N=768 K=768\"",
                       path, i + 1, kiln_json_text_of(json_array_get(calls, i)).text);
  return KILN_OK;
}

static kiln_status read_manifest(const char *path, json_t **manifest) {
  KILN_TRY(kiln_json_read(path, MAX_FILE_BYTES, manifest));
  return check_calls(*manifest, path);
}

kiln_status kiln_manifest_read(const char *path, json_t **calls) {
  json_t *manifest = NULL;
  kiln_status status = read_manifest(path, &manifest);
  *calls = status == KILN_OK ? json_incref(json_object_get(manifest, "calls")) : NULL;
  json_decref(manifest);
  return status;
}

kiln_status kiln_recorder_open(kiln_recorder *recorder, const char *path) {
  *recorder =
      (kiln_recorder){.path = path ? kiln_format("%s", path) : NULL, .mutex = KILN_MUTEX_INIT, .calls = json_object()};
  return recorder->calls && !path == !recorder->path ? KILN_OK : KILN_NO_MEMORY();
}

void kiln_recorder_close(kiln_recorder *recorder) {
  free(recorder->path);
  json_decref(recorder->calls);
}

static kiln_status add_missing(json_t *calls, json_t *recorded) {
  json_t *missing = json_copy(recorded), *value = NULL;
  bool failed = !missing;
  size_t index = 0;
  json_array_foreach(calls, index, value) json_object_del(missing, json_string_value(value));
  const char *call = NULL;
  json_object_foreach(missing, call, value) failed |= json_array_append_new(calls, json_string(call)) != 0;
  json_decref(missing);
  return failed ? KILN_NO_MEMORY() : KILN_OK;
}

static kiln_status merge(const kiln_recorder *recorder, const char *path) {
  json_t *manifest = NULL;
  kiln_status status = KILN_OK;
  if (kiln_file_exists(path))
    status = read_manifest(path, &manifest);
  else if (!(manifest = json_pack("{si s[]}", "version", FORMAT_VERSION, "calls")))
    status = KILN_NO_MEMORY();
  if (status == KILN_OK) status = add_missing(json_object_get(manifest, "calls"), recorder->calls);
  if (status == KILN_OK) status = kiln_json_write(path, manifest);
  json_decref(manifest);
  return status;
}

/* The ranks of a job may all record into one file. */
kiln_status kiln_recorder_save(kiln_recorder *recorder, const char *path) {
  char *lock_path = kiln_format("%s.lock", path);
  if (!lock_path) return KILN_NO_MEMORY();
  kiln_mutex_lock(&recorder->mutex);
  kiln_lock lock = kiln_lock_take(lock_path);
  kiln_status status = merge(recorder, path);
  kiln_lock_release(lock);
  kiln_mutex_unlock(&recorder->mutex);
  free(lock_path);
  return status;
}

void kiln_recorder_add(kiln_recorder *recorder, const kiln_problem *problem) {
  kiln_text call = {0};
  kiln_problem_describe(problem, &call);
  kiln_mutex_lock(&recorder->mutex);
  bool is_new = !call.failed && !json_object_get(recorder->calls, call.data) &&
                json_object_set_new(recorder->calls, call.data, json_null()) == 0;
  kiln_mutex_unlock(&recorder->mutex);
  free(call.data);
  if (is_new && recorder->path && kiln_recorder_save(recorder, recorder->path) != KILN_OK &&
      !atomic_exchange(&recorder->warned, true))
    kiln_warn("calls are not being recorded: %s", kiln_last_error());
}
