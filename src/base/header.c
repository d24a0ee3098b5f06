#include "base/header.h"

#include "base/integer.h"

#include <string.h>

enum { MAGIC = 0x6E6C694B /* "Kiln" */, MAX_SIZE = 1 << 16 };

void kiln_header_init(kiln_header *header, int32_t kind, size_t size) {
  if (!header) return;
  memset(header, 0, size);
  if (size >= sizeof *header) *header = (kiln_header){.magic = MAGIC, .size = (uint32_t)size, .kind = kind};
}

kiln_status kiln_header_check(const kiln_header *header, const char *name) {
  if (!header) return KILN_FAIL(KILN_INVALID, "the %s are NULL", name);
  if (header->magic != MAGIC || header->size < sizeof *header || header->size > MAX_SIZE)
    return KILN_FAIL(KILN_INVALID, "the %s were never initialised; call their init function first", name);
  return KILN_OK;
}

kiln_status kiln_header_read(kiln_header *full, const kiln_header *given, const char *name) {
  KILN_TRY(kiln_header_check(given, name));
  if (given->kind != full->kind) return KILN_FAIL(KILN_INVALID, "the %s were initialised as another struct", name);
  for (uint32_t at = full->size; at < given->size; at++) {
    if (((const char *)given)[at])
      return KILN_FAIL(KILN_UNSUPPORTED, "the %s set a field that Kiln %s does not have", name, KILN_VERSION);
  }
  memcpy(full + 1, given + 1, (size_t)kiln_min(full->size, given->size) - sizeof *full);
  return KILN_OK;
}
