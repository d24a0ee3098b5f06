#include "cli/lines.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

kiln_status cli_lines_read(const char *path, size_t limit, cli_lines *lines) {
  *lines = (cli_lines){.number = 1};
  KILN_TRY(kiln_file_read(path, limit, &lines->text, &lines->size));
  lines->line = lines->text + kiln_byte_order_mark(lines->text, lines->size);
  if (strlen(lines->text) == lines->size) return KILN_OK;
  free(lines->text);
  return KILN_FAIL(KILN_INVALID, "%s is not UTF-8 text", path);
}

bool cli_lines_next(cli_lines *lines) {
  const char *at = lines->line + lines->length;
  for (; *at && strchr(" \t\r\n", *at); at++) lines->number += *at == '\n' || (*at == '\r' && at[1] != '\n');
  lines->line = at;
  lines->length = strcspn(at, "\r\n");
  return lines->length > 0;
}
