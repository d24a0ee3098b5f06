/* Reading an epilogue that a user wrote. The language is described in kiln/gemm.h. */
#ifndef KILN_OPS_GEMM_EXPRESSION_H
#define KILN_OPS_GEMM_EXPRESSION_H

#include "ops/gemm/program.h"

/* Adds the steps of a checked call's epilogue to the program, and its stores other than the result's. `*value` is
 * `accum` on entry and `D` on return. `up` is `accum_up`, or -1 if there is none. */
kiln_status kiln_expression_build(kiln_program *program, const kiln_gemm_args *args, int *value, int up);

#endif
