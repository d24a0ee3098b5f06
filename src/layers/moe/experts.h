/* The experts' products over sorted rows, as child calls. A gradient that is absent is not computed. */
#ifndef KILN_LAYERS_MOE_EXPERTS_H
#define KILN_LAYERS_MOE_EXPERTS_H

#include "operator/job.h"

typedef struct {
  int64_t count;
  kiln_tensor offsets;
  kiln_tensor tokens;  /* optional: with these, the matrices that are said to be by token are gathered */
  kiln_tensor weights; /* optional */
} kiln_sorted_rows;

/* An MLP for each expert. */
typedef struct {
  kiln_tensor gate_up, down;
  int32_t activation;
} kiln_experts;

/* A matrix with a row for each sorted row, in scratch memory. Rows are padded to 16 bytes. */
kiln_tensor kiln_rows_scratch(kiln_job *job, const kiln_sorted_rows *rows, int dtype, int64_t width);

/* An input [..., N] as a matrix that the tuned products can read, through a copy if need be. */
kiln_status kiln_readable_matrix(kiln_job *job, const kiln_tensor *input, kiln_tensor *matrix);

/* out = x @ weights[e], with x by row; and with x by token. */
kiln_status kiln_project(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, kiln_tensor weights,
                         kiln_tensor out);
kiln_status kiln_project_tokens(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, kiln_tensor weights,
                                kiln_tensor out);

/* out[e] = a' @ b over the expert's rows, with a by token and b by row. */
kiln_status kiln_project_across(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor a, kiln_tensor b,
                                kiln_tensor out);

typedef struct {
  kiln_tensor weights, bias; /* [E, H, D], and optionally [E, H] */
  kiln_tensor pre;           /* optional: receives the activation's input */
  int32_t activation;
  int32_t layout, pre_layout; /* kiln_gate_up_layout: pre's is the others', or interleaved */
} kiln_up_projection;

/* out = activation(x @ weights[e]' + bias[e]), with x by token. */
kiln_status kiln_project_up(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, const kiln_up_projection *up,
                            kiln_tensor out);

/* Both projections, from x by token to `out` by row, which is not weighted. `pre` may be absent. */
kiln_status kiln_experts_forward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                 kiln_tensor x, kiln_tensor pre, kiln_tensor out);

/* For the weighted rows of that pass. */
typedef struct {
  kiln_tensor x, grad_out; /* by token */
  kiln_tensor pre;
  kiln_tensor grad_gate_up, grad_down;
  kiln_tensor grad_rows;    /* x's gradient, by row */
  kiln_tensor grad_weights; /* of the rows' own weights */
} kiln_experts_gradients;

kiln_status kiln_experts_backward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                  const kiln_experts_gradients *pass);

static inline kiln_tensor kiln_each_transposed(kiln_tensor matrices) { return kiln_tensor_transpose(matrices, 1, 2); }

#endif
