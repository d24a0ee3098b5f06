/* The header that lets public structs grow. */
#ifndef KILN_BASE_HEADER_H
#define KILN_BASE_HEADER_H

#include "base/status.h"

/* A header's kind is an operation's id, or one of these. */
enum {
  KILN_KIND_SETTINGS = -1,
  KILN_KIND_OPTIONS = -2,
  KILN_KIND_LOAD_OPTIONS = -3,
  KILN_KIND_QUERY = -4,
  KILN_KIND_FAMILY = -5
};

/* Zeroes a struct of `size` bytes and writes its header. */
void kiln_header_init(kiln_header *header, int32_t kind, size_t size);

/* Refuses a struct that was never initialised. `name` names it in the message. */
kiln_status kiln_header_check(const kiln_header *header, const char *name);

/* Copies the caller's struct over `full`, an initialised one of today's size whose further fields keep their
 * defaults. A longer struct is refused if it sets a field that this library does not know. */
kiln_status kiln_header_read(kiln_header *full, const kiln_header *given, const char *name);

#endif
