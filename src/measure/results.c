#include "measure/results.h"

#include "base/file.h"
#include "base/integer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 256 << 20 };

static const double noisy_share = 0.1, least_difference = 0.01, shortest_ms = 1e-12, longest_ms = 1e12;
/* On an H100, two loads of one kernel have differed by 0.06 us throughout a run. */
static const double gpu_bias_ms = 1e-4;

static bool absent(const json_t *value) { return !value || json_is_null(value); }

static kiln_status expect(bool met, const char *key, const json_t *value, const char *rule) {
  return met ? KILN_OK : KILN_FAIL(KILN_INVALID, "%s is %s; it must be %s", key, kiln_json_text_of(value).text, rule);
}

static kiln_status read_string(const json_t *object, const char *key, const char **text) {
  const json_t *value = json_object_get(object, key);
  *text = json_string_value(value);
  return expect(*text != NULL, key, value, "a string");
}

/* Gives NULL for one that is missing or null. */
static kiln_status read_optional(const json_t *object, const char *key, json_type type, json_t **value) {
  *value = json_object_get(object, key);
  if (absent(*value)) *value = NULL;
  return expect(!*value || json_typeof(*value) == type, key, *value, type == JSON_ARRAY ? "a list" : "an object");
}

static kiln_status check_numbers(const json_t *object, const char *const *keys) {
  for (; *keys; keys++) {
    const json_t *value = json_object_get(object, *keys);
    KILN_TRY(expect(absent(value) || (json_is_number(value) && json_number_value(value) >= 0), *keys, value,
                    "null, or a number that is not negative"));
  }
  return KILN_OK;
}

static kiln_status check_params(json_t *params) {
  bool numbers = json_is_object(params) && json_object_size(params) <= KILN_MAX_PARAMS;
  for (void *at = json_object_iter(params); at; at = json_object_iter_next(params, at))
    numbers &= json_is_number(json_object_iter_value(at));
  return expect(numbers, "params", params, "an object of at most 16 numbers");
}

static kiln_status read_times(kiln_result *row) {
  const json_t *list = json_object_get(row->entry, "times_ms");
  int count = (int)json_array_size(list);
  KILN_TRY(expect(count > 0, "times_ms", list, "a list of at least one time"));
  double *values = malloc(2 * (size_t)count * sizeof *values), *sorted = values + count;
  if (!values) return KILN_NO_MEMORY();
  row->times = (kiln_series){values, count};
  for (int i = 0; i < count; i++) {
    sorted[i] = values[i] = json_number_value(json_array_get(list, i));
    KILN_TRY(expect(values[i] >= shortest_ms && values[i] <= longest_ms, "one of times_ms", json_array_get(list, i),
                    "a number from 1e-12 to 1e12"));
  }
  row->ms = kiln_distribution_of(sorted, count);
  row->noisy = row->ms.interquartile > noisy_share * row->ms.median;
  return KILN_OK;
}

static kiln_status read_row(kiln_result *row, bool failed) {
  static const char *const numbers[] = {"compile_ms",  "flops",     "bytes_per_iter",  "host_ms",
                                        "roofline_ms", "clock_mhz", "dropped_samples", NULL};
  static const char *const metrics[] = {"peak_memory_mb", "util_mean", "util_peak", "util_samples", NULL};
  KILN_TRY(expect(json_is_object(row->entry), "it", row->entry, "an object"));
  KILN_TRY(read_string(row->entry, "kernel_id", &row->kernel));
  if (absent(json_object_get(row->entry, "params"))) json_object_set_new(row->entry, "params", json_object());
  KILN_TRY(check_params(row->params = json_object_get(row->entry, "params")));
  if (failed) return read_string(row->entry, "error", &row->error);
  json_t *measured = NULL;
  KILN_TRY(check_numbers(row->entry, numbers));
  KILN_TRY(read_optional(row->entry, "metrics", JSON_OBJECT, &measured));
  KILN_TRY(check_numbers(measured, metrics));
  return read_times(row);
}

/* Puts the last row after the others of its point. */
static void file_last_row(kiln_results *results) {
  kiln_result *rows = results->rows, row = rows[results->count - 1];
  int place = results->count - 1;
  while (place > 0 && !json_equal(rows[place - 1].params, row.params)) place--;
  row.point = place ? rows[place - 1].point : results->point_count++;
  if (!place) place = results->count - 1;
  memmove(rows + place + 1, rows + place, (results->count - 1 - place) * sizeof row);
  rows[place] = row;
}

static kiln_status read_rows(kiln_results *results, const json_t *list, const char *key, bool failed) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    kiln_result *row = &results->rows[results->count++];
    row->entry = json_array_get(list, i);
    kiln_status status = read_row(row, failed);
    if (status != KILN_OK) return KILN_FAIL(status, "%s[%zu]: %s", key, i, kiln_last_error());
    file_last_row(results);
  }
  return KILN_OK;
}

/* A comparison that fails counts against its second kernel: at its point, or at all if it names none. */
static kiln_status read_comparison(kiln_results *results, const json_t *comparison, bool *passed) {
  static const char *const numbers[] = {"max_abs_diff", "max_rel_diff", "mismatched_elements", "total_elements", NULL};
  const char *reference = NULL, *kernel = NULL;
  json_t *params = json_object_get(comparison, "params"), *outcome = json_object_get(comparison, "passed");
  KILN_TRY(read_string(comparison, "kernel_a", &reference));
  KILN_TRY(read_string(comparison, "kernel_b", &kernel));
  KILN_TRY(expect(json_is_boolean(outcome), "passed", outcome, "true or false"));
  KILN_TRY(check_numbers(comparison, numbers));
  if (!absent(params)) KILN_TRY(check_params(params));
  *passed &= json_is_true(outcome);
  for (kiln_result *row = results->rows; json_is_false(outcome) && row < results->rows + results->count; row++)
    row->wrong |= strcmp(row->kernel, kernel) == 0 && (absent(params) || json_equal(params, row->params));
  return KILN_OK;
}

static kiln_status read_validation(kiln_results *results) {
  json_t *validation = NULL;
  KILN_TRY(read_optional(results->document, "validation", JSON_OBJECT, &validation));
  KILN_TRY(read_optional(validation, "comparisons", JSON_ARRAY, &results->comparisons));
  bool passed = true;
  for (size_t i = 0; i < json_array_size(results->comparisons); i++) {
    kiln_status status = read_comparison(results, json_array_get(results->comparisons, i), &passed);
    if (status != KILN_OK) return KILN_FAIL(status, "comparisons[%zu]: %s", i, kiln_last_error());
  }
  if (validation) json_object_set_new(validation, "all_passed", json_boolean(passed));
  return KILN_OK;
}

static kiln_status read_heading(kiln_results *results) {
  json_t *document = results->document, *version = json_object_get(document, "version"), *device = NULL;
  KILN_TRY(expect(!version || json_integer_value(version) == KILN_RESULTS_VERSION, "version", version,
                  "1, the only one that this Kiln reads"));
  KILN_TRY(read_string(document, "bench_name", &results->name));
  KILN_TRY(read_optional(document, "device", JSON_OBJECT, &device));
  if (device) KILN_TRY(read_string(device, "gpu_name", &results->device));
  const char *runtime = json_string_value(json_object_get(device, "runtime_name"));
  const json_t *cache = json_object_get(document, "cache");
  const char *state = json_is_string(cache) ? json_string_value(cache) : "";
  results->on_cpu = runtime && strcmp(runtime, "CPU") == 0;
  results->bias_ms = results->on_cpu ? 0 : gpu_bias_ms;
  results->cold = strcmp(state, "cold") == 0;
  return expect(!cache || results->cold || strcmp(state, "warm") == 0, "cache", cache, "\"warm\" or \"cold\"");
}

static kiln_status judge_point(kiln_result *first, const kiln_result *end, double bias_ms) {
  kiln_result *baseline = NULL, *fastest = NULL;
  for (kiln_result *row = first; row < end; row++) {
    if (!kiln_result_sound(row)) continue;
    if (!baseline) {
      baseline = fastest = row;
      continue;
    }
    row->baseline = baseline;
    KILN_TRY(kiln_contrast_of(row->times, baseline->times, bias_ms, &row->contrast));
    fastest->fastest = false;
    if (row->ms.median < fastest->ms.median) fastest = row;
    fastest->fastest = true;
  }
  return KILN_OK;
}

static json_t *number_or_null(double value) { return isfinite(value) ? json_real(value) : json_null(); }

static void write_back(const kiln_result *row) {
  const kiln_distribution *ms = &row->ms;
  const struct {
    const char *key;
    double value;
  } numbers[] = {{"median_ms", ms->median},
                 {"mean_ms", ms->mean},
                 {"std_ms", ms->deviation},
                 {"min_ms", ms->least},
                 {"max_ms", ms->most},
                 {"p10_ms", ms->p10},
                 {"p90_ms", ms->p90},
                 {"iqr_ms", ms->interquartile},
                 {"gflops_per_s", kiln_result_number(row, "flops") / (ms->median * 1e-3) / 1e9},
                 {"gb_per_s", kiln_result_number(row, "bytes_per_iter") / (ms->median * 1e-3) / 1e9},
                 {"roofline_share", kiln_result_number(row, "roofline_ms") / ms->median}};
  for (int i = 0; i < KILN_COUNT(numbers); i++)
    json_object_set_new(row->entry, numbers[i].key, number_or_null(numbers[i].value));
  json_object_set_new(row->entry, "has_warnings", json_boolean(row->noisy));
  json_t *verdict = json_null();
  if (row->baseline)
    verdict = json_pack("{ss ss so so so}", "baseline", row->baseline->kernel, "outcome", kiln_result_verdict(row),
                        "ratio", number_or_null(row->contrast.ratio), "low", number_or_null(row->contrast.low), "high",
                        number_or_null(row->contrast.high));
  json_object_set_new(row->entry, "verdict", verdict);
}

static kiln_status read_document(kiln_results *results) {
  json_t *timed = json_object_get(results->document, "results"), *failed = NULL;
  KILN_TRY(read_heading(results));
  KILN_TRY(expect(json_is_array(timed), "results", timed, "a list"));
  KILN_TRY(read_optional(results->document, "failures", JSON_ARRAY, &failed));
  size_t count = json_array_size(timed) + json_array_size(failed);
  if (count > KILN_MAX_RESULTS)
    return KILN_FAIL(KILN_INVALID, "there are %zu results; the limit is %d", count, KILN_MAX_RESULTS);
  results->rows = calloc(count + 1, sizeof *results->rows);
  if (!results->rows) return KILN_NO_MEMORY();
  results->count = 0;
  KILN_TRY(read_rows(results, timed, "results", false));
  KILN_TRY(read_rows(results, failed, "failures", true));
  KILN_TRY(read_validation(results));

  kiln_result *rows = results->rows;
  for (kiln_result *row = rows; row < rows + results->count; row++) {
    if (row == rows || row->point != row[-1].point)
      KILN_TRY(judge_point(row, kiln_results_next_point(results, row), results->bias_ms));
    if (!row->error) write_back(row);
  }
  json_object_set_new(results->document, "version", json_integer(KILN_RESULTS_VERSION));
  return KILN_OK;
}

/* Python writes NaN and Infinity, which are not JSON. Gives a copy of the text in which they are null. */
static char *without_nonfinite(const char *text, size_t *size) {
  static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
  char *copy = malloc(*size + *size / 3 + 1), *to = copy;
  bool quoted = false;
  for (const char *from = text, *end = text + *size; copy && from < end;) {
    size_t length = 0;
    for (int i = 0; i < KILN_COUNT(words) && !quoted && !length; i++)
      if ((size_t)(end - from) >= strlen(words[i]) && memcmp(from, words[i], strlen(words[i])) == 0)
        length = strlen(words[i]);
    if (length) {
      to = (char *)memcpy(to, "null", sizeof "null") + strlen("null"), from += length;
      continue;
    }
    if (*from == '"') quoted = !quoted;
    if (*from == '\\' && from + 1 < end) *to++ = *from++;
    *to++ = *from++;
  }
  *size = to - copy;
  return copy;
}

kiln_status kiln_results_parse(const char *text, size_t size, const char *origin, kiln_results *results) {
  *results = (kiln_results){0};
  char *strict = without_nonfinite(text, &size);
  if (!strict) return KILN_NO_MEMORY();
  kiln_status status = kiln_json_parse(strict, size, origin, &results->document);
  free(strict);
  KILN_TRY(status);
  status = read_document(results);
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", origin, kiln_last_error());
}

kiln_status kiln_results_read(const char *path, kiln_results *results) {
  *results = (kiln_results){0};
  char *text = NULL;
  size_t size = 0;
  KILN_TRY(kiln_file_read(path, MAX_FILE_BYTES, &text, &size));
  kiln_status status = kiln_results_parse(text, size, path, results);
  free(text);
  return status;
}

void kiln_results_free(kiln_results *results) {
  for (int i = 0; i < results->count; i++) free((void *)results->rows[i].times.values);
  free(results->rows);
  json_decref(results->document);
}

const kiln_result *kiln_results_next_point(const kiln_results *results, const kiln_result *first) {
  const kiln_result *row = first;
  while (row < results->rows + results->count && row->point == first->point) row++;
  return row;
}

double kiln_result_number(const kiln_result *row, const char *key) {
  const json_t *value = json_object_get(row->entry, key);
  if (!value) value = json_object_get(json_object_get(row->entry, "metrics"), key);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *kiln_result_verdict(const kiln_result *row) {
  static const char *const verdicts[] = {"faster", "no difference", "slower"};
  return row->baseline ? verdicts[1 + kiln_contrast_sign(row->contrast, least_difference)] : NULL;
}
