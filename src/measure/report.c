#include "measure/report.h"

#include "base/file.h"
#include "base/integer.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The columns after the params, which are kernels-bench's. */
static const char *const csv_columns[] = {"median_ms",      "p10_ms",     "p90_ms",       "iqr_ms",
                                          "has_warnings",   "compile_ms", "gflops_per_s", "gb_per_s",
                                          "peak_memory_mb", "util_mean",  "util_peak"};

/* A spreadsheet would run a cell that starts like a formula, so an apostrophe goes before it. */
static void add_cell(kiln_text *text, const char *cell) {
  bool formula = *cell && strchr("=+-@\t\r", *cell), quoted = strpbrk(cell, ",\"\r\n");
  kiln_text_add(text, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
  for (; *cell; cell++) kiln_text_add(text, "%s%c", *cell == '"' ? "\"" : "", *cell);
  kiln_text_add(text, "%s", quoted ? "\"" : "");
}

static void add_number_cell(kiln_text *text, double value) {
  kiln_text_add(text, ",");
  if (!isnan(value)) kiln_text_add(text, "%.15g", value);
}

/* The first of all the params' names that sorts after `name`, or the very first for NULL. */
static const char *next_param(const kiln_results *results, const char *name) {
  const char *next = NULL;
  for (const kiln_result *row = results->rows; row < results->rows + results->count; row++)
    for (void *at = json_object_iter(row->params); at; at = json_object_iter_next(row->params, at)) {
      const char *key = json_object_iter_key(at);
      if ((!name || strcmp(key, name) > 0) && (!next || strcmp(key, next) < 0)) next = key;
    }
  return next;
}

static kiln_status add_csv(const kiln_results *results, kiln_text *text) {
  const char *params[KILN_MAX_PARAMS];
  int param_count = 0;
  kiln_text_add(text, "kernel_id");
  for (const char *name = next_param(results, NULL); name; name = next_param(results, name)) {
    if (param_count == KILN_MAX_PARAMS)
      return KILN_FAIL(KILN_INVALID, "the results have more than %d params between them", KILN_MAX_PARAMS);
    kiln_text_add(text, ",");
    add_cell(text, params[param_count++] = name);
  }
  for (int i = 0; i < KILN_COUNT(csv_columns); i++) kiln_text_add(text, ",%s", csv_columns[i]);
  kiln_text_add(text, "\r\n");

  for (const kiln_result *row = results->rows; row < results->rows + results->count; row++) {
    if (row->error) continue;
    add_cell(text, row->kernel);
    for (int i = 0; i < param_count; i++) {
      const json_t *value = json_object_get(row->params, params[i]);
      add_number_cell(text, value ? json_number_value(value) : NAN);
    }
    for (int i = 0; i < KILN_COUNT(csv_columns); i++) {
      if (strcmp(csv_columns[i], "has_warnings") == 0)
        kiln_text_add(text, ",%s", row->noisy ? "True" : "False");
      else
        add_number_cell(text, kiln_result_number(row, csv_columns[i]));
    }
    kiln_text_add(text, "\r\n");
  }
  return KILN_OK;
}

static void add_json(const kiln_results *results, kiln_text *text) {
  char *json = json_dumps(results->document, JSON_INDENT(2));
  if (json) kiln_text_add(text, "%s\n", json);
  text->failed |= !json;
  free(json);
}

kiln_status kiln_report(const kiln_results *results, kiln_report_format format, kiln_text *text) {
  switch (format) {
  case KILN_JSON: add_json(results, text); break;
  case KILN_CSV: KILN_TRY(add_csv(results, text)); break;
  case KILN_HTML: kiln_report_html(results, text); break;
  default: kiln_report_table(results, format == KILN_COLORED_TABLE, text);
  }
  return text->failed ? KILN_NO_MEMORY() : KILN_OK;
}

static bool has_suffix(const char *path, const char *suffix) {
  const char *at = strrchr(path, '.');
  while (at && *suffix && tolower((unsigned char)*at) == *suffix) at++, suffix++;
  return at && !*at && !*suffix;
}

kiln_status kiln_report_save(const kiln_results *results, const char *path) {
  bool page = has_suffix(path, ".html") || has_suffix(path, ".htm");
  kiln_text text = {0};
  kiln_status status = kiln_report(results, page ? KILN_HTML : has_suffix(path, ".csv") ? KILN_CSV : KILN_JSON, &text);
  if (status == KILN_OK) status = kiln_file_write(path, &(kiln_bytes){text.data, text.length}, 1);
  free(text.data);
  return status;
}
