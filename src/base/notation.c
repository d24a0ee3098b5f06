#define _XOPEN_SOURCE 700 /* NOLINT: the C library's switch for a thread's own locale */
#include "base/notation.h"

#include "base/system.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t plain; /* should it stay null, uselocale() changes nothing */

static void make_plain(void) { plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

/* Gives the thread's locale, to go back to. */
static locale_t use_plain(void) {
  static kiln_once once = KILN_ONCE_INIT;
  kiln_call_once(&once, make_plain);
  return uselocale(plain);
}

int kiln_print_list(char *to, size_t size, const char *format, va_list values) {
  locale_t own = use_plain();
  int length = vsnprintf(to, size, format, values);
  uselocale(own);
  return length;
}

bool kiln_parse_real(const char *text, double *value) {
  char *end = NULL;
  locale_t own = use_plain();
  *value = strtod(text, &end);
  uselocale(own);
  return *text && !*end;
}
