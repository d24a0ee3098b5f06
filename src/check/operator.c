/* kiln_operator_check(): the case harness, for one operator. */
#include "check/case.h"

#include <stdlib.h>

static kiln_status run_case(kiln_context *context, const kiln_case *test) {
  kiln_status status = kiln_case_run(context, test, NULL);
  if (status == KILN_OK) return KILN_OK;
  kiln_text call = {0};
  kiln_problem_describe(&(kiln_problem){test->recipe, test->options}, &call);
  kiln_set_error("%s fails on \"%s\": %s", kiln_operator_name_of(test->op).text, kiln_text_get(&call),
                 kiln_last_error());
  free(call.data);
  return status;
}

kiln_status kiln_operator_check(const kiln_operator *op, int32_t device, uint64_t seed) {
  if (!op) return KILN_FAIL(KILN_INVALID, "the operator is NULL");
  for (int number = 0; number < KILN_CASE_SHAPES; number++) {
    kiln_case test;
    KILN_TRY(kiln_case_invent(*op, device, seed, number, &test));
    KILN_TRY(run_case(kiln_operator_context(op), &test));
  }
  return KILN_OK;
}
