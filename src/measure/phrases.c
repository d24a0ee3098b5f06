#include "measure/phrases.h"

#include <math.h>

void kiln_phrase_name(kiln_text *text, const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
    bool wide_control = at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0;
    at += wide_control;
    if (wide_control || *at < ' ' || *at == 0x7F)
      kiln_text_add(text, "\\x%02x", *at);
    else
      kiln_text_add(text, "%c", *at);
  }
}

static void add_member(kiln_text *text, const json_t *object, const char *key) {
  const char *value = json_string_value(json_object_get(object, key));
  kiln_phrase_name(text, value ? value : "?");
}

/* Starts an item of a list that began at `start`. */
static void add_item(kiln_text *text, size_t start, const char *words) {
  kiln_text_add(text, "%s%s", text->length > start ? ", " : "", words);
}

void kiln_phrase_time(kiln_text *text, double milliseconds) {
  double value = milliseconds < 1 ? milliseconds * 1e3 : milliseconds < 1e3 ? milliseconds : milliseconds / 1e3;
  const char *unit = milliseconds < 1 ? "µs" : milliseconds < 1e3 ? "ms" : "s";
  kiln_text_add(text, "%.*f %s", value < 10 ? 3 : value < 100 ? 2 : 1, value, unit);
}

void kiln_phrase_params(kiln_text *text, json_t *params) {
  size_t start = text->length;
  for (void *at = json_object_iter(params); at; at = json_object_iter_next(params, at)) {
    add_item(text, start, "");
    kiln_phrase_name(text, json_object_iter_key(at));
    kiln_text_add(text, "=%.15g", json_number_value(json_object_iter_value(at)));
  }
}

void kiln_phrase_contrast(kiln_text *text, kiln_contrast contrast) {
  kiln_text_add(text, "%+.1f%%", 100 * (contrast.ratio - 1));
  if (isfinite(contrast.high))
    kiln_text_add(text, " (%+.1f%% to %+.1f%%)", 100 * (contrast.low - 1), 100 * (contrast.high - 1));
  else
    kiln_text_add(text, " (too few samples to tell)");
}

void kiln_phrase_setting(kiln_text *text, const kiln_results *results) {
  const json_t *device = json_object_get(results->document, "device");
  if (!device || json_is_null(device)) {
    kiln_text_add(text, "on an unknown device");
    return;
  }
  kiln_text_add(text, results->on_cpu ? "measured on the CPU, not on a GPU: " : "on ");
  kiln_phrase_name(text, results->device);
  if (!results->on_cpu) {
    kiln_text_add(text, ", %s L2, ", results->cold ? "cold" : "warm");
    add_member(text, device, "runtime_name");
    kiln_text_add(text, " ");
    add_member(text, device, "runtime_version");
  }
  kiln_text_add(text, ", torch ");
  add_member(text, device, "torch_version");
}

static void add_difference(kiln_text *text, const json_t *comparison, const char *key, const char *kind) {
  const json_t *value = json_object_get(comparison, key);
  kiln_text_add(text, "%.3g %s", json_is_number(value) ? json_number_value(value) : NAN, kind);
}

void kiln_phrase_comparison(kiln_text *text, const json_t *comparison) {
  json_t *params = json_object_get(comparison, "params");
  add_member(text, comparison, "kernel_b");
  if (!json_equal(json_object_get(comparison, "kernel_a"), json_object_get(comparison, "kernel_b"))) {
    kiln_text_add(text, " against ");
    add_member(text, comparison, "kernel_a");
  }
  if (json_object_size(params)) kiln_text_add(text, " at ");
  kiln_phrase_params(text, params);
  kiln_text_add(text, ": ");
  if (json_is_string(json_object_get(comparison, "reason"))) {
    add_member(text, comparison, "reason");
    return;
  }
  kiln_text_add(text, "%.0f of %.0f elements differ; the largest error is ",
                json_number_value(json_object_get(comparison, "mismatched_elements")),
                json_number_value(json_object_get(comparison, "total_elements")));
  add_difference(text, comparison, "max_abs_diff", "absolute, ");
  add_difference(text, comparison, "max_rel_diff", "relative");
}

void kiln_phrase_verdict(kiln_text *text, const kiln_result *row) {
  if (row->error) {
    kiln_text_add(text, "FAILED: ");
    kiln_phrase_name(text, row->error);
  } else if (row->wrong) {
    kiln_text_add(text, "WRONG: it failed validation");
  } else if (row->baseline) {
    kiln_text_add(text, "%s: ", kiln_result_verdict(row));
    kiln_phrase_contrast(text, row->contrast);
  } else {
    kiln_text_add(text, "baseline");
  }
}

/* Adds an item if the row has that number. */
static void add_number(kiln_text *text, size_t start, double value, int decimals, const char *before,
                       const char *after) {
  if (isnan(value)) return;
  add_item(text, start, before);
  kiln_text_add(text, "%.*f%s", decimals, value, after);
}

static void add_time(kiln_text *text, size_t start, double milliseconds, const char *before) {
  if (isnan(milliseconds)) return;
  add_item(text, start, before);
  kiln_phrase_time(text, milliseconds);
}

void kiln_phrase_throughput(kiln_text *text, const kiln_result *row) {
  size_t start = text->length;
  double gb = kiln_result_number(row, "gb_per_s"), gflops = kiln_result_number(row, "gflops_per_s");
  add_number(text, start, gb, gb < 10 ? 2 : 1, "", " GB/s");
  add_number(text, start, gflops < 1e3 ? gflops : gflops / 1e3, 1, "", gflops < 1e3 ? " GFLOP/s" : " TFLOP/s");
  add_number(text, start, 100 * kiln_result_number(row, "roofline_share"), 0, "", "% of the roofline");
}

void kiln_phrase_costs(kiln_text *text, const kiln_result *row) {
  size_t start = text->length;
  add_time(text, start, kiln_result_number(row, "host_ms"), "host ");
  add_time(text, start, kiln_result_number(row, "compile_ms"), "first call ");
  add_number(text, start, kiln_result_number(row, "peak_memory_mb"), 1, "peak memory ", " MiB");
  add_number(text, start, kiln_result_number(row, "util_mean"), 0, "utilisation ", "%");
  add_number(text, start, kiln_result_number(row, "clock_mhz"), 0, "clock ", " MHz");
  double dropped = kiln_result_number(row, "dropped_samples");
  if (dropped > 0) add_number(text, start, dropped, 0, "samples retaken: ", "");
}

void kiln_phrase_warnings(kiln_text *text, const kiln_result *row) {
  size_t start = text->length;
  if (row->noisy)
    add_number(text, start, 100 * row->ms.interquartile / row->ms.median, 0, "noisy: the quartiles are ", "% apart");
  if (json_is_true(json_object_get(row->entry, "synchronizes")))
    add_item(text, start, "it waits for the GPU, so some of the host's time is counted");
  if (json_is_true(json_object_get(row->entry, "idle")))
    add_item(text, start, "it queues no work on the current stream, so nothing was timed");
  if (json_is_true(json_object_get(row->entry, "strays")))
    add_item(text, start, "it leaves work running on another stream, which was not timed");
}
