/* Results for a terminal. */
#include "measure/phrases.h"
#include "measure/report.h"

#include "base/integer.h"

#include <math.h>
#include <stdlib.h>

enum { BAR_WIDTH = 24, TIME_WIDTH = 10, MAX_NAME_WIDTH = 48, MAX_LISTED_PASSES = 8 };
enum { PLAIN = 0, BOLD = 1, DIM = 2, RED = 31, GREEN = 32, YELLOW = 33 };

typedef struct {
  kiln_text *text;
  bool colored;
  kiln_text cell; /* what is to be written next */
  int name_width;
} table;

static int characters(const kiln_text *text) {
  int count = 0;
  for (size_t i = 0; i < text->length; i++) count += (text->data[i] & 0xC0) != 0x80;
  return count;
}

static void clear_cell(table *t) {
  t->text->failed |= t->cell.failed;
  free(t->cell.data);
  t->cell = (kiln_text){0};
}

/* Writes the cell. A positive width pads it on the left, and a negative one on the right. */
static void put(table *t, int style, int width, const char *after) {
  int padding = (int)kiln_max(abs(width) - characters(&t->cell), 0);
  bool styled = t->colored && style != PLAIN;
  kiln_text_add(t->text, "%*s", width > 0 ? padding : 0, "");
  if (styled) kiln_text_add(t->text, "\033[%dm", style);
  kiln_text_add(t->text, "%s%s%*s%s", kiln_text_get(&t->cell), styled ? "\033[0m" : "", width < 0 ? padding : 0, "",
                after);
  clear_cell(t);
}

/* Writes the cell under a row's time, unless it is empty. */
static void put_note(table *t, int style) {
  if (!t->cell.length) return;
  kiln_text_add(t->text, "│ %*s", t->name_width + 2, "");
  put(t, style, 0, "\n");
}

static void add_validation(table *t, const json_t *comparisons) {
  size_t count = json_array_size(comparisons), passes = 0;
  if (!count) return;
  for (size_t i = 0; i < count; i++) passes += json_is_true(json_object_get(json_array_get(comparisons, i), "passed"));
  kiln_text_add(t->text, "├─ ");
  kiln_text_add(&t->cell, "validation: %zu of %zu passed", passes, count);
  put(t, passes == count ? GREEN : RED, 0, "\n");
  for (size_t i = 0; i < count; i++) {
    const json_t *comparison = json_array_get(comparisons, i);
    bool passed = json_is_true(json_object_get(comparison, "passed"));
    if (passed && passes > MAX_LISTED_PASSES) continue;
    kiln_text_add(t->text, "│ ");
    kiln_text_add(&t->cell, passed ? "PASS" : "FAIL");
    put(t, passed ? GREEN : RED, 0, " ");
    kiln_phrase_comparison(t->text, comparison);
    kiln_text_add(t->text, "\n");
  }
}

static int style_of(const kiln_result *row) {
  const char *verdict = kiln_result_verdict(row);
  if (!kiln_result_sound(row)) return RED;
  return row->fastest ? GREEN : verdict && *verdict == 's' ? RED : PLAIN;
}

static void add_row(table *t, const kiln_result *row, double longest, bool alone) {
  int style = style_of(row);
  kiln_text_add(t->text, "│ ");
  kiln_phrase_name(&t->cell, row->kernel);
  put(t, style, -t->name_width, "  ");
  if (!row->error) {
    kiln_phrase_time(&t->cell, row->ms.median);
    put(t, BOLD, -TIME_WIDTH, " ");
    int filled = (int)fmax(1, round(BAR_WIDTH * row->ms.median / longest));
    for (int i = 0; i < BAR_WIDTH; i++) kiln_text_add(&t->cell, i < filled ? "█" : "░");
    put(t, style, 0, "  ");
  }
  if (!alone || !kiln_result_sound(row)) kiln_phrase_verdict(&t->cell, row);
  put(t, style, 0, "\n");
  if (row->error) return;
  kiln_phrase_throughput(&t->cell, row);
  put_note(t, PLAIN);
  kiln_phrase_costs(&t->cell, row);
  put_note(t, DIM);
  kiln_phrase_warnings(&t->cell, row);
  put_note(t, YELLOW);
}

static void add_point(table *t, const kiln_result *first, const kiln_result *end) {
  kiln_text_add(t->text, "├─ ");
  kiln_phrase_params(&t->cell, first->params);
  if (!t->cell.length) kiln_text_add(&t->cell, "time of a call");
  put(t, BOLD, 0, "\n");
  double longest = 0;
  for (const kiln_result *row = first; row < end; row++) longest = fmax(longest, row->ms.median);
  for (const kiln_result *row = first; row < end; row++) add_row(t, row, longest, end - first == 1);
}

void kiln_report_table(const kiln_results *results, bool colored, kiln_text *text) {
  table t = {.text = text, .colored = colored};
  const kiln_result *end = results->rows + results->count;
  for (const kiln_result *row = results->rows; row < end; row++) {
    kiln_phrase_name(&t.cell, row->kernel);
    t.name_width = (int)kiln_min(kiln_max(t.name_width, characters(&t.cell)), MAX_NAME_WIDTH);
    clear_cell(&t);
  }
  kiln_text_add(text, "┌─ ");
  kiln_phrase_name(&t.cell, results->name);
  put(&t, BOLD, 0, "\n│ ");
  kiln_phrase_setting(&t.cell, results);
  put(&t, results->on_cpu ? YELLOW : PLAIN, 0, "\n");
  add_validation(&t, results->comparisons);
  for (const kiln_result *first = results->rows; first < end; first = kiln_results_next_point(results, first))
    add_point(&t, first, kiln_results_next_point(results, first));
  kiln_text_add(text, "└─\n");
}
