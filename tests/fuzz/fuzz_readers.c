/* libFuzzer's way in to readers.h. It changes one value of an input at a time, so that Jansson lets it through. */
#include "base/integer.h"
#include "base/random.h"
#include "check/case.h"
#include "fuzz/readers.h"
#include "registry/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_TEXT = 2048 };

static kiln_random dice;

static int64_t below(int64_t limit) { return kiln_random_below(&dice, limit); }

/* Near a power of two, and most often a small one. */
static json_int_t odd_integer(void) {
  uint64_t value = (UINT64_C(1) << below(1 + below(64))) + (uint64_t)below(3) - 1;
  return (json_int_t)(below(8) ? value : 0 - value);
}

static json_t *odd_value(void) {
  static const char *const values[] = {"null",   "true",   "false", "\"\"", "[]",  "{}",   "1e308",
                                       "-1e308", "5e-324", "0.0",   "-0.5", "1.5", "1e19", "[[0,0]]"};
  return below(2) ? json_integer(odd_integer()) : json_loads(values[below(KILN_COUNT(values))], JSON_DECODE_ANY, NULL);
}

/* NULL if the result is not UTF-8. */
static json_t *changed_text(const char *old) {
  char text[MAX_TEXT];
  size_t length = strlen(old), at = (size_t)below((int64_t)length + 1);
  at += strcspn(old + at, "0123456789");
  if (old[at] && below(2)) {
    snprintf(text, sizeof text, "%.*s%lld%s", (int)at, old, odd_integer(), old + at + strspn(old + at, "0123456789"));
    return json_string(text);
  }
  snprintf(text, sizeof text, "%s", old);
  text[LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text - 1)] = '\0';
  return json_string(text);
}

static json_t *made_up_call(void) {
  const kiln_catalog *catalog = kiln_registry();
  kiln_operator op = kiln_family_operator(catalog->families[below(catalog->family_count)], 0);
  const kiln_target *target = NULL;
  kiln_case test;
  kiln_text text = {0};
  if (kiln_target_named("sm_90", &target) == KILN_OK && kiln_family_runs_on(op.family, target) &&
      kiln_case_invent_for(op, target, 0, (int)below(1000), &test) == KILN_OK)
    kiln_problem_describe(&(kiln_problem){test.recipe, test.options}, &text);
  json_t *line = json_string(kiln_text_get(&text));
  free(text.data);
  return line;
}

static json_t *changed(json_t *value);

static void change_member(json_t *object) {
  void *at = json_object_iter(object);
  for (int64_t skipped = below((int64_t)json_object_size(object)); skipped; skipped--)
    at = json_object_iter_next(object, at);
  const char *key = json_object_iter_key(at);
  json_t *member = json_object_iter_value(at), *other_key = below(16) ? NULL : changed_text(key);
  if (other_key)
    json_object_set_new(object, json_string_value(other_key), json_deep_copy(member));
  else if (below(16) == 0)
    json_object_del(object, key);
  else
    json_object_iter_set_new(object, at, strcmp(key, "call") == 0 && below(16) == 0 ? made_up_call() : changed(member));
  json_decref(other_key);
}

static void change_item(json_t *array) {
  size_t index = (size_t)below((int64_t)json_array_size(array));
  switch (below(8)) {
  case 0: json_array_remove(array, index); break;
  case 1: json_array_append_new(array, json_deep_copy(json_array_get(array, index))); break;
  default: json_array_set_new(array, index, changed(json_array_get(array, index)));
  }
}

/* Gives a new reference, or NULL to leave things as they are. */
static json_t *changed(json_t *value) {
  if (below(24) == 0) return odd_value();
  if (json_is_string(value)) return changed_text(json_string_value(value));
  if (json_object_size(value))
    change_member(value);
  else if (json_array_size(value))
    change_item(value);
  else
    return odd_value();
  return json_incref(value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  dice = kiln_random_start(seed, 0);
  json_t *input = json_loadb((const char *)data, size, 0, NULL);
  if (json_object_size(input)) change_member(input);
  if (input && json_dumpb(input, NULL, 0, 0) <= capacity) size = json_dumpb(input, (char *)data, capacity, 0);
  json_decref(input);
  return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  json_t *input = json_loadb((const char *)data, size, 0, NULL);
  read_input(input);
  json_decref(input);
  return 0;
}
