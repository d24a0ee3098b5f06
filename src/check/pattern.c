#include "check/pattern.h"

#include <stdio.h>
#include <string.h>

static const char separators[] = " ,";

static bool is_word(const char *text, const char *word, size_t length) {
  return strlen(text) == length && memcmp(text, word, length) == 0;
}

static bool word_fits(kiln_operator op, const char *word, size_t length) {
  const kiln_family *family = op.family;
  const char *operation = family->operation->name;
  if (is_word(family->name, word, length) || is_word(operation, word, length)) return true;
  size_t prefix = strlen(operation);
  if (strncmp(family->name, operation, prefix) == 0 && family->name[prefix] &&
      is_word(family->name + prefix + 1, word, length))
    return true;
  for (int i = 0; i < kiln_family_knob_count(family); i++) {
    char setting[96];
    snprintf(setting, sizeof setting, "%s=%d", family->knobs[i], op.config[i]);
    if (is_word(setting, word, length)) return true;
  }
  return false;
}

bool kiln_operator_matches(kiln_operator op, const char *pattern) {
  if (!pattern) return true;
  for (pattern += strspn(pattern, separators); *pattern; pattern += strspn(pattern, separators)) {
    size_t length = strcspn(pattern, separators);
    if (!word_fits(op, pattern, length)) return false;
    pattern += length;
  }
  return true;
}
