/* A libFuzzer target for the epilogue parser. docs/building.md says how to run it. */
#include "ops/fuzz_expression.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size); /* NOLINT(readability-identifier-naming) */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { /* NOLINT(readability-identifier-naming) */
  char *text = calloc(size + 1, 1);
  bool accepted = false;
  if (!text || !survives(memcpy(text, data, size), &accepted)) abort();
  free(text);
  return 0;
}
