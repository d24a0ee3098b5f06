/* Results as one page, which loads nothing and runs no script. */
#include "measure/phrases.h"
#include "measure/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COLORS = 8, MAX_LABELS = 12, MAX_DOTS = 200, GRID_LINES = 4 };
enum { PLOT_WIDTH = 900, PLOT_HEIGHT = 340, LEFT = 90, RIGHT = 20, TOP = 15, BOTTOM = 70, LINE_HEIGHT = 14 };
enum { STRIP_WIDTH = 240, STRIP_HEIGHT = 24 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }\n"
    "body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }\n"
    "section { overflow-x: auto } table { border-collapse: collapse; width: 100%; min-width: 46rem; table-layout: "
    "fixed }\n"
    "th, td { padding: .4rem .6rem; border-top: 1px solid #8884; text-align: left; vertical-align: top }\n"
    "small { display: block; opacity: .75 } ul { padding: 0; list-style: none } .key li { display: inline; "
    "margin-right: 1.5em }\n"
    "svg { width: 100%; fill: currentColor } svg text { font-size: 12px } line { stroke: #8884 }\n"
    "polyline { fill: none; stroke: currentColor; stroke-width: 2 } td rect { opacity: .3 } td circle { opacity: .4 }\n"
    ".good { color: #1a8f3c } .bad { color: #d92d20 }\n"
    ".c0 { color: #2b7bd6 } .c1 { color: #e07b00 } .c2 { color: #0f9d8a } .c3 { color: #c2459b }\n"
    ".c4 { color: #8662d8 } .c5 { color: #8a8f00 } .c6 { color: #a9643c } .c7 { color: #7b8794 }\n"
    "</style>\n";

typedef struct {
  const kiln_results *results;
  kiln_text *text;
  kiln_text words; /* plain text that is to be written next */
} page;

/* Writes the words, escaped, between two pieces of markup. */
static void put(page *p, const char *before, const char *after) {
  kiln_text_add(p->text, "%s", before);
  for (const char *at = kiln_text_get(&p->words); *at; at++)
    kiln_text_add(p->text, strchr("<>&\"'", *at) ? "&#%d;" : "%c", *at);
  kiln_text_add(p->text, "%s", after);
  p->text->failed |= p->words.failed;
  free(p->words.data);
  p->words = (kiln_text){0};
}

/* Numbers the kernels in the order that they first appear. */
static void number_kernels(const kiln_results *results, int *numbers, int *count) {
  for (int i = 0; i < results->count; i++) {
    int first = 0;
    while (strcmp(results->rows[first].kernel, results->rows[i].kernel) != 0) first++;
    numbers[i] = first == i ? (*count)++ : numbers[first];
  }
}

static double plot_x(const kiln_results *results, int point) {
  return LEFT + (PLOT_WIDTH - LEFT - RIGHT) * (point + 0.5) / results->point_count;
}

static double plot_y(double share) { return PLOT_HEIGHT - BOTTOM - (PLOT_HEIGHT - BOTTOM - TOP) * share; }

/* A step of 1, 2, 2.5 or 5 times a power of ten, with which the grid's lines reach `highest`. */
static double grid_step(double highest) {
  static const double steps[] = {1, 2, 2.5, 5};
  double power = pow(10, floor(log10(highest / GRID_LINES)));
  for (int i = 0; i < 4; i++)
    if (steps[i] * power * GRID_LINES >= highest) return steps[i] * power;
  return 10 * power;
}

static void add_axes(page *p, double step, bool times) {
  const kiln_results *results = p->results;
  for (int i = 0; i <= GRID_LINES; i++) {
    double y = plot_y((double)i / GRID_LINES);
    kiln_text_add(p->text,
                  "<line x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">",
                  LEFT, PLOT_WIDTH - RIGHT, y, y, LEFT - 8, y + 4);
    if (times && i)
      kiln_phrase_time(&p->words, i * step);
    else
      kiln_text_add(&p->words, "%g", i * step);
    put(p, "", "</text>\n");
  }
  int every = (results->point_count + MAX_LABELS - 1) / MAX_LABELS;
  for (const kiln_result *row = results->rows; row < results->rows + results->count;
       row = kiln_results_next_point(results, row)) {
    int y = PLOT_HEIGHT - BOTTOM + 4;
    for (void *at = json_object_iter(row->params); at && row->point % every == 0;
         at = json_object_iter_next(row->params, at)) {
      kiln_text_add(p->text, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">", plot_x(results, row->point),
                    y += LINE_HEIGHT);
      kiln_phrase_name(&p->words, json_object_iter_key(at));
      kiln_text_add(&p->words, "=%.6g", json_number_value(json_object_iter_value(at)));
      put(p, "", "</text>\n");
    }
  }
}

static double plotted(const kiln_result *row, const char *key) {
  return kiln_result_sound(row) ? kiln_result_number(row, key) : NAN;
}

static void add_curve(page *p, const int *numbers, int kernel, const char *key, double top) {
  const kiln_results *results = p->results;
  kiln_text corners = {0};
  kiln_text_add(p->text, "<g class=\"c%d\">", kernel % COLORS);
  for (int i = 0; i < results->count; i++) {
    const kiln_result *row = &results->rows[i];
    double value = plotted(row, key), x = plot_x(results, row->point), y = plot_y(value / top);
    if (numbers[i] != kernel || isnan(value)) continue;
    kiln_text_add(&corners, "%.1f,%.1f ", x, y);
    kiln_text_add(p->text, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\">", x, y);
    kiln_phrase_name(&p->words, row->kernel);
    kiln_text_add(&p->words, ": ");
    kiln_phrase_time(&p->words, row->ms.median);
    put(p, "<title>", "</title></circle>\n");
  }
  kiln_text_add(p->text, "<polyline points=\"%s\"/></g>\n", kiln_text_get(&corners));
  p->text->failed |= corners.failed;
  free(corners.data);
}

/* One of the rows' numbers across the sweep, with a curve for each kernel. */
static void add_plot(page *p, const int *numbers, int kernel_count, const char *key, const char *title) {
  const kiln_results *results = p->results;
  double highest = 0;
  for (int i = 0; i < results->count; i++) highest = fmax(highest, plotted(&results->rows[i], key));
  if (highest <= 0) return;
  kiln_text_add(p->text, "<h2>%s</h2>\n<ul class=\"key\">", title);
  for (int i = 0, next = 0; i < results->count; i++) {
    if (numbers[i] != next) continue;
    kiln_text_add(p->text, "<li class=\"c%d\">", next++ % COLORS);
    kiln_phrase_name(&p->words, results->rows[i].kernel);
    put(p, "● ", "</li> ");
  }
  kiln_text_add(p->text, "</ul>\n<svg class=\"plot\" viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
                PLOT_WIDTH, PLOT_HEIGHT, title);
  double step = grid_step(highest);
  add_axes(p, step, strcmp(key, "median_ms") == 0);
  for (int kernel = 0; kernel < kernel_count; kernel++) add_curve(p, numbers, kernel, key, step * GRID_LINES);
  kiln_text_add(p->text, "</svg>\n");
}

/* A bar for the median, and a dot for each sample, the earliest at the top. */
static void add_strip(page *p, const kiln_result *row, int kernel, double longest) {
  double scale = STRIP_WIDTH / longest;
  kiln_text_add(p->text, "<svg class=\"c%d\" viewBox=\"0 0 %d %d\"><rect width=\"%.1f\" height=\"%d\"/>",
                kernel % COLORS, STRIP_WIDTH, STRIP_HEIGHT, row->ms.median * scale, STRIP_HEIGHT);
  int count = row->times.count;
  for (int i = 0; i < count; i += (count + MAX_DOTS - 1) / MAX_DOTS)
    kiln_text_add(p->text, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"1.2\"/>",
                  fmin(row->times.values[i] * scale, STRIP_WIDTH - 1), 2 + (STRIP_HEIGHT - 4.0) * i / count);
  kiln_text_add(p->text, "</svg>");
}

static void add_row(page *p, const kiln_result *row, int kernel, double longest) {
  kiln_phrase_name(&p->words, row->kernel);
  put(p, row->fastest ? "<tr><th class=\"good\">" : "<tr><th>", "</th>");
  if (row->error) {
    kiln_phrase_verdict(&p->words, row);
    put(p, "<td colspan=\"3\" class=\"bad\">", "</td></tr>\n");
    return;
  }
  kiln_phrase_time(&p->words, row->ms.median);
  put(p, "<td><b>", "</b>");
  kiln_phrase_throughput(&p->words, row);
  put(p, "<small>", "</small></td><td>");
  add_strip(p, row, kernel, longest);
  kiln_phrase_costs(&p->words, row);
  put(p, "<small>", "</small></td>");
  kiln_phrase_verdict(&p->words, row);
  put(p, row->wrong ? "<td class=\"bad\">" : "<td>", "");
  kiln_phrase_warnings(&p->words, row);
  put(p, "<small class=\"bad\">", "</small></td></tr>\n");
}

static void add_point(page *p, const int *numbers, const kiln_result *first, const kiln_result *end) {
  double longest = 0;
  for (const kiln_result *row = first; row < end; row++) longest = fmax(longest, 1.1 * row->ms.p90);
  kiln_phrase_params(&p->words, first->params);
  if (!p->words.length) kiln_text_add(&p->words, "Results");
  put(p, "<h2>",
      "</h2>\n<section><table>\n<thead><tr><th>Kernel</th><th>Time of a call</th><th>Samples</th>"
      "<th>Verdict, with its 99% interval</th></tr></thead>\n");
  for (const kiln_result *row = first; row < end; row++) add_row(p, row, numbers[row - p->results->rows], longest);
  kiln_text_add(p->text, "</table></section>\n");
}

static void add_validation(page *p) {
  const json_t *comparisons = p->results->comparisons;
  if (!json_array_size(comparisons)) return;
  kiln_text_add(p->text, "<h2>Validation</h2>\n<ul>\n");
  for (size_t i = 0; i < json_array_size(comparisons); i++) {
    const json_t *comparison = json_array_get(comparisons, i);
    bool passed = json_is_true(json_object_get(comparison, "passed"));
    kiln_phrase_comparison(&p->words, comparison);
    put(p, passed ? "<li><b class=\"good\">PASS</b> " : "<li><b class=\"bad\">FAIL</b> ", "</li>\n");
  }
  kiln_text_add(p->text, "</ul>\n");
}

void kiln_report_html(const kiln_results *results, kiln_text *text) {
  int *numbers = calloc((size_t)results->count + 1, sizeof *numbers), kernel_count = 0;
  text->failed |= !numbers;
  if (!numbers) return;
  number_kernels(results, numbers, &kernel_count);

  page p = {results, text};
  kiln_text_add(text, "%s", head);
  kiln_phrase_name(&p.words, results->name);
  put(&p, "<title>", "</title>\n");
  kiln_phrase_name(&p.words, results->name);
  put(&p, "<h1>", "</h1>\n");
  kiln_phrase_setting(&p.words, results);
  put(&p, "<p>", "</p>\n");
  if (results->point_count > 1) {
    add_plot(&p, numbers, kernel_count, "median_ms", "Time of a call");
    add_plot(&p, numbers, kernel_count, "gb_per_s", "GB/s");
    add_plot(&p, numbers, kernel_count, "gflops_per_s", "GFLOP/s");
  }
  add_validation(&p);
  for (const kiln_result *first = results->rows; first < results->rows + results->count;
       first = kiln_results_next_point(results, first))
    add_point(&p, numbers, first, kiln_results_next_point(results, first));
  kiln_text_add(text, "</html>\n");
  free(numbers);
}
