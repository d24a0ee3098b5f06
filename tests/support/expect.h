/* cmocka, and the assertions that tests of every floor share. */
#ifndef KILN_TESTS_SUPPORT_EXPECT_H
#define KILN_TESTS_SUPPORT_EXPECT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kiln/kiln.h"

#include <string.h>

/* These are macros so that a failure names the test's own line. */

#define assert_ok(call)                                       \
  do {                                                        \
    if ((call) != KILN_OK) fail_msg("%s", kiln_last_error()); \
  } while (0)

#define expect_text(text, part)                                               \
  do {                                                                        \
    const char *text_ = (text), *part_ = (part);                              \
    if (!strstr(text_, part_)) fail_msg("'%s' is not in:\n%s", part_, text_); \
  } while (0)

/* The call must give this status, with these words in its message. */
#define assert_fails(call, status, words)  \
  do {                                     \
    assert_int_equal(call, status);        \
    expect_text(kiln_last_error(), words); \
  } while (0)

#endif
