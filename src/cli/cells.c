#include "cli/cells.h"

#include "base/integer.h"
#include "cli/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANGES = 3, PROBES = 4, MAX_CELLS = 50000, NAME_SIZE = 64 };
static const int64_t largest_size = (int64_t)1 << 48;

typedef struct {
  char name[NAME_SIZE];
  int64_t low, high;
} range;

/* One of the manifest's calls. */
typedef struct {
  kiln_text fixed; /* its words, but for the ranges */
  range ranges[MAX_RANGES];
  int range_count;
} entry;

static bool is_run_time(const kiln_operation *operation, const char *name) {
  for (int d = 1; d < operation->dimension_count; d++)
    if (strcmp(operation->dimensions[d].name, name) == 0) return operation->dimensions[d].run_time;
  return false;
}

static kiln_status read_range(const kiln_operation *operation, const char *word, size_t length, entry *e) {
  if (e->range_count == MAX_RANGES) return KILN_FAIL(KILN_INVALID, "a call has at most %d ranges", MAX_RANGES);
  range *r = &e->ranges[e->range_count++];
  size_t name_length = strcspn(word, "=");
  char *dots = NULL, *end = NULL;
  snprintf(r->name, sizeof r->name, "%.*s", (int)kiln_min((int64_t)name_length, NAME_SIZE - 1), word);
  if (name_length >= length || !is_run_time(operation, r->name))
    return KILN_FAIL(KILN_INVALID, "%.*s: only a count of tokens or the like can be a range", (int)length, word);
  r->low = strtoll(word + name_length + 1, &dots, 10);
  if (strncmp(dots, "..", 2) == 0) r->high = strtoll(dots + 2, &end, 10);
  if (end == word + length && r->low >= 1 && r->low <= r->high && r->high <= largest_size) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%.*s: a range is LOW..HIGH, with 1 <= LOW <= HIGH <= 2^48", (int)length, word);
}

static kiln_status read_entry(const char *line, entry *e) {
  const kiln_operation *operation = NULL;
  KILN_TRY(cli_read_operation(&line, &operation));
  kiln_text_add(&e->fixed, "%s", operation->name);
  for (line += strspn(line, " \t"); *line; line += strspn(line, " \t")) {
    size_t length = kiln_recipe_word_length(line), unquoted = strcspn(line, "' \t");
    const char *dots = strstr(line, "..");
    if (dots && dots < line + unquoted)
      KILN_TRY(read_range(operation, line, length, e));
    else
      kiln_text_add(&e->fixed, " %.*s", (int)length, line);
    line += length;
  }
  return e->fixed.failed ? KILN_NO_MEMORY() : KILN_OK;
}

/* Gives how many distinct sizes stand for those from `low` to `high`. */
static int choose_probes(int64_t low, int64_t high, int64_t *probes) {
  int64_t aligned = high;
  while ((aligned & (aligned - 1)) >= low) aligned &= aligned - 1;
  const int64_t wanted[PROBES] = {high, aligned, low, kiln_min(low + 1, high)};
  int count = 0;
  for (int i = 0; i < PROBES; i++) {
    int seen = 0;
    while (seen < count && probes[seen] != wanted[i]) seen++;
    if (seen == count) probes[count++] = wanted[i];
  }
  return count;
}

/* The call is written out in full, so that equal calls have equal text. */
static kiln_status add_call(const char *line, json_t *cell) {
  kiln_problem problem;
  kiln_call call;
  const kiln_target *cpu = NULL;
  KILN_TRY(cli_read_problem(line, &problem));
  KILN_TRY(kiln_target_named("cpu", &cpu));
  KILN_TRY(kiln_problem_furnish(&problem, 0, true));
  kiln_status status = kiln_problem_bind(&problem, 0, cpu, &call);
  kiln_problem_release(&problem);
  KILN_TRY(status);
  if (call.empty) return KILN_FAIL(KILN_INVALID, "an empty call needs no kernel");
  kiln_text text = {0};
  kiln_problem_describe(&problem, &text);
  bool added = !text.failed && json_array_append_new(cell, json_string(text.data)) == 0;
  free(text.data);
  return added ? KILN_OK : KILN_NO_MEMORY();
}

/* Adds the cell whose sizes start at `lows`. */
static kiln_status add_cell(const entry *e, const int64_t *lows, json_t *cells) {
  json_t *cell = json_array();
  if (json_array_append_new(cells, cell) != 0) return KILN_NO_MEMORY();
  int64_t probes[MAX_RANGES][PROBES] = {0};
  int counts[MAX_RANGES] = {0}, total = 1;
  for (int i = 0; i < e->range_count; i++)
    total *= counts[i] = choose_probes(lows[i], kiln_min(kiln_bucket_of(lows[i]), e->ranges[i].high), probes[i]);
  kiln_status status = KILN_OK;
  int at[MAX_RANGES] = {0};
  for (int number = 0; number < total && status == KILN_OK; number++) {
    kiln_text line = {0};
    kiln_text_add(&line, "%s", e->fixed.data);
    for (int i = 0; i < e->range_count; i++) kiln_text_add(&line, " %s=%" PRId64, e->ranges[i].name, probes[i][at[i]]);
    for (int i = 0; i < e->range_count && ++at[i] == counts[i]; i++) at[i] = 0;
    status = line.failed ? KILN_NO_MEMORY() : add_call(line.data, cell);
    free(line.data);
  }
  return status;
}

static size_t count_buckets(const range *r) {
  size_t count = 0;
  for (int64_t low = r->low; low <= r->high; low = kiln_bucket_of(low) + 1) count++;
  return count;
}

static kiln_status add_cells(const entry *e, json_t *cells) {
  int64_t lows[MAX_RANGES] = {0};
  size_t count = 1;
  for (int i = 0; i < e->range_count; i++) lows[i] = e->ranges[i].low, count *= count_buckets(&e->ranges[i]);
  if (json_array_size(cells) + count > MAX_CELLS)
    return KILN_FAIL(KILN_INVALID, "a manifest comes to at most %d buckets", MAX_CELLS);
  for (;;) {
    KILN_TRY(add_cell(e, lows, cells));
    int i = 0;
    for (; i < e->range_count && (lows[i] = kiln_bucket_of(lows[i]) + 1) > e->ranges[i].high; i++)
      lows[i] = e->ranges[i].low;
    if (i == e->range_count) return KILN_OK;
  }
}

kiln_status cli_read_cells(const char *path, json_t **cells) {
  json_t *calls = NULL;
  KILN_TRY(kiln_manifest_read(path, &calls));
  *cells = json_array();
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < json_array_size(calls) && status == KILN_OK; i++) {
    entry e = {0};
    status = read_entry(json_string_value(json_array_get(calls, i)), &e);
    if (status == KILN_OK) status = add_cells(&e, *cells);
    if (status != KILN_OK) kiln_set_error("%s: call %zu: %s", path, i + 1, kiln_last_error());
    free(e.fixed.data);
  }
  json_decref(calls);
  return status;
}
