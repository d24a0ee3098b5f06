/* What must hold for any text that is given as an epilogue. */
#ifndef KILN_TESTS_OPS_FUZZ_EXPRESSION_H
#define KILN_TESTS_OPS_FUZZ_EXPRESSION_H

#include "ops/gemm/program.h"

#include <string.h>

static bool uses_only_earlier_steps(const kiln_program *program) {
  for (int step = 0; step < program->step_count; step++) {
    uint32_t word = program->steps[step];
    int operation = STEP_OPERATION(word);
    if (operation > STEP_MINIMUM || (operation >= STEP_STORE && STEP_A(word) >= step) ||
        (operation >= STEP_ADD && STEP_B(word) >= step))
      return false;
  }
  return true;
}

/* Runs the text on one element, with the operand r, the number s and the stored name p. It must be refused with its
 * place or its length, or give a sound program. */
static bool survives(const char *text, bool *accepted) {
  float values[5] = {2, 3, 5};
  kiln_tensor matrices[5];
  for (int i = 0; i < 5; i++) matrices[i] = kiln_tensor_view(&values[i], KILN_FLOAT32, KILN_CPU, 2, (int64_t[]){1, 1});
  kiln_gemm_args args;
  kiln_operation_init(&kiln_gemm_operation, &args.header, sizeof args);
  args.a = matrices[0], args.b = matrices[1], args.operands[0] = matrices[2], args.stored[0] = matrices[3],
  args.out = matrices[4];
  args.epilogue = text, args.operand_names = "r", args.scalar_names = "s", args.stored_names = "p";

  kiln_call call;
  *accepted = kiln_call_bind(&call, &kiln_gemm_operation, &args.header, NULL, NULL) == KILN_OK;
  if (!*accepted)
    return strstr(kiln_last_error(), "column ") || !*text || strlen(text) + sizeof "r s p" >= KILN_MAX_TEXT;
  kiln_program program;
  if (kiln_program_build(&program, kiln_call_args(&call)) != KILN_OK) return false;
  kiln_program_run(&program, 0, 0, 0, (const double[]){6, 0});
  return program.store_count == 2 && uses_only_earlier_steps(&program);
}

#endif
