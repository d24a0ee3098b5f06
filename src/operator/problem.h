/* A problem is a call without its memory: a recipe, and the options that bear on choosing an operator. Its text is the
 * recipe's, followed by those options that are not at their defaults:
 *
 *     gemm M=512 N=4096 K=4096 dtype=fp32 precision=fp16 atol=0.01 rtol=0.01 determinism=free num_sms=64
 */
#ifndef KILN_OPERATOR_PROBLEM_H
#define KILN_OPERATOR_PROBLEM_H

#include "operator/recipe.h"

typedef struct {
  kiln_recipe recipe;
  kiln_options options;
} kiln_problem;

/* The problem most like a call: its layouts are the nearest that a recipe can name, no output is an input, and scalars
 * that kernels are not specialised on are at their defaults. It borrows the call's handle. */
void kiln_problem_of(const kiln_call *call, kiln_problem *problem);

/* Reads the words that follow the operation's name. Options that they do not give stay as they are in *problem. */
kiln_status kiln_problem_parse(kiln_problem *problem, const kiln_operation *operation, int word_count,
                               char *const *words);

/* The same for words in one string, starting from the default options. */
kiln_status kiln_problem_parse_line(kiln_problem *problem, const kiln_operation *operation, const char *line);

/* Makes up the handle of a problem that was read from text, if it takes one, and destroys it again. */
kiln_status kiln_problem_furnish(kiln_problem *problem, int device, bool hollow);
void kiln_problem_release(kiln_problem *problem);

/* Each adds to `text`. The contract is the text without its run-time sizes. */
void kiln_problem_describe(const kiln_problem *problem, kiln_text *text);
void kiln_problem_contract(const kiln_problem *problem, kiln_text *text);

static inline kiln_status kiln_problem_bind(const kiln_problem *problem, int device, const kiln_target *target,
                                            kiln_call *call) {
  return kiln_recipe_bind(&problem->recipe, device, &problem->options, target, call);
}

#endif
