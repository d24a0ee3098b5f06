/* Real numbers as text, with a decimal point whatever locale the host program has chosen. Stored files, and the keys
 * that they are found by, must be the same in every process. */
#ifndef KILN_BASE_NOTATION_H
#define KILN_BASE_NOTATION_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/* As vsnprintf(). */
int kiln_print_list(char *to, size_t size, const char *format, va_list values);

/* Whether all of `text` is a number, which may be infinite or NaN. */
bool kiln_parse_real(const char *text, double *value);

#endif
