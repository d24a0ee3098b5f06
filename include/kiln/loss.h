/* The loss of a language model's head, which never holds all the logits. The conventions are those of operations.h, and
 * the loss and its options are those of kiln_cross_entropy_args. A repeated call gives the same bits. */
#ifndef KILN_LOSS_H
#define KILN_LOSS_H

#include "kiln/rows.h"

/* The cross entropy of x @ weight' + bias. The logits are made in x's dtype, `chunk_size` rows at a time.
 *
 * The gradients of the sum of the losses come from the same logits, so they need no backward pass; for a mean, `scale`
 * them with total_weight as the divisor. Those of weight and bias are summed over the chunks in float32: in their own
 * memory if they have that dtype, and otherwise in scratch memory. */
typedef struct kiln_linear_cross_entropy_args {
  kiln_header header;
  kiln_tensor x;            /* [..., K], float */
  kiln_tensor weight;       /* [V, K], x's dtype; V >= 1 */
  kiln_tensor bias;         /* optional: [V], float */
  kiln_tensor target;       /* [...], int32 or int64 */
  kiln_tensor class_weight; /* optional: [V], float */
  kiln_tensor losses;       /* optional output: [...], float32 */
  kiln_tensor loss;         /* optional output: rank 0, float32 */
  kiln_tensor total_weight; /* optional output: rank 0, float32 */

  /* Optional outputs: each is float, by default float32, and of the shape of what it is named after. */
  kiln_tensor sum_grad_x, sum_grad_weight, sum_grad_bias;
  int64_t ignore_index;                    /* -100 */
  double label_smoothing, z_loss, softcap; /* 0 */
  int64_t chunk_size;                      /* 0, the default, means 2048 rows, or 2^26 logits if that is more */
  int32_t reduction;                       /* kiln_reduction, for `loss` */
  int32_t reserved;
} kiln_linear_cross_entropy_args;

/* For losses whose rows each have a gradient of their own. It makes the logits again. */
typedef struct kiln_linear_cross_entropy_backward_args {
  kiln_header header;
  kiln_tensor x, weight, bias, target, class_weight; /* as in the forward call */
  kiln_tensor grad_losses;                           /* [...], float */

  /* Each is optional, float, and of the shape of what it is named after. */
  kiln_tensor grad_x, grad_weight, grad_bias;
  int64_t ignore_index; /* these five as in the forward call */
  double label_smoothing, z_loss, softcap;
  int64_t chunk_size;
} kiln_linear_cross_entropy_backward_args;

/* out = x * (factor / divisor). With a divisor of 0 that quotient is 0, as for the gradient of a mean over no rows. */
typedef struct kiln_scale_args {
  kiln_header header;
  kiln_tensor x;       /* [..., N], float */
  kiln_tensor factor;  /* optional: rank 0, float32 */
  kiln_tensor divisor; /* optional: rank 0, float32 */
  kiln_tensor out;     /* [..., N], float; may be x */
} kiln_scale_args;

#endif
