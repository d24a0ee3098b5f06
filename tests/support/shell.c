#define _POSIX_C_SOURCE 200809L

#include "support/shell.h"

#include "support/expect.h"

#include <stdio.h>
#include <sys/wait.h>

const char *shell(int status, const char *format, ...) {
  static char output[1 << 16];
  char line[2048] = "exec 2>&1; ";
  va_list values;
  va_start(values, format);
  vsnprintf(line + strlen(line), sizeof line - strlen(line), format, values);
  va_end(values);
  FILE *pipe = popen(line, "r"); /* NOLINT(cert-env33-c): other processes are part of what is tested */
  assert_non_null(pipe);
  output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
  int ended = pclose(pipe);
  if (!WIFEXITED(ended) || WEXITSTATUS(ended) != status)
    fail_msg("%s\nended with %#x, after:\n%s", line, ended, output);
  return output;
}
