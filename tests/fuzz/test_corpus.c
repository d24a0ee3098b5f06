/* Replays the fuzzer's seeds, and what it has found. An input is accepted, unless "refusal" has words of its error. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/folder.h"
#include "fuzz/readers.h"

#include <string.h>

typedef struct {
  int replayed, skipped;
} tally;

static kiln_status replay(void *data, const char *path, const char *name) {
  json_t *input = NULL;
  KILN_TRY(kiln_json_read(path, 1 << 20, &input));
  const char *refusal = json_string_value(json_object_get(input, "refusal"));
  tally *count = data;
  kiln_status status = read_input(input);
  if (status == KILN_DEVICE_ERROR && kiln_gpu_count() == 0)
    count->skipped++;
  else if (refusal ? status == KILN_OK || !strstr(kiln_last_error(), refusal) : status != KILN_OK)
    fail_msg("%s: %s", name, status == KILN_OK ? "it is accepted" : kiln_last_error());
  json_decref(input);
  count->replayed++;
  return KILN_OK;
}

static void each_input_is_accepted_or_refused_by_name(void **state) {
  (void)state;
  tally count = {0};
  if (kiln_folder_visit(CORPUS, replay, &count) != KILN_OK) fail_msg("%s", kiln_last_error());
  assert_true(count.replayed > 0);
  if (count.skipped) skip();
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_input_is_accepted_or_refused_by_name)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
