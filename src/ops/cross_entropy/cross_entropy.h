/* Cross entropy forward, backward and both at once; the total of losses; and their families. */
#ifndef KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H
#define KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H

#include "kiln/rows.h"
#include "ops/rows/rows.h"
#include "ops/steps.h"

/* Cross entropy and its backward pass together, which reads the logits once. */
typedef struct kiln_cross_entropy_fused_args {
  kiln_header header;
  kiln_tensor x, target, weight; /* as for cross_entropy */
  kiln_tensor grad_losses;       /* optional: [...], float. Without it each is 1. */
  kiln_tensor grad_x;            /* [..., V], float; may be x */
  kiln_tensor losses;            /* optional output: [...], float32 */
  int64_t ignore_index;          /* -100 */
  double label_smoothing, z_loss, softcap;
} kiln_cross_entropy_fused_args;

/* The last step of cross_entropy, for losses that were computed apart. Each field is as it is there. */
typedef struct kiln_loss_total_args {
  kiln_header header;
  kiln_tensor losses, target, weight; /* inputs */
  kiln_tensor loss, total_weight;     /* optional outputs */
  int64_t ignore_index;
  int32_t reduction;
  int32_t reserved;
} kiln_loss_total_args;

extern const kiln_operation kiln_cross_entropy_operation, kiln_cross_entropy_backward_operation;
extern const kiln_operation kiln_cross_entropy_fused_operation, kiln_loss_total_operation;

extern const kiln_family kiln_cross_entropy_cpu, kiln_cross_entropy_general, kiln_cross_entropy_vector;
extern const kiln_family kiln_cross_entropy_backward_cpu, kiln_cross_entropy_backward_general,
    kiln_cross_entropy_backward_vector;
extern const kiln_family kiln_cross_entropy_fused_cpu, kiln_cross_entropy_fused_general,
    kiln_cross_entropy_fused_vector;
extern const kiln_family kiln_loss_total_cpu, kiln_loss_total_general, kiln_loss_total_blocks;

/* The last step of a forward call. */
static inline kiln_loss_total_args kiln_cross_entropy_totals(const kiln_cross_entropy_args *args) {
  return (kiln_loss_total_args){.losses = args->losses,
                                .target = args->target,
                                .weight = args->weight,
                                .loss = args->loss,
                                .total_weight = args->total_weight,
                                .ignore_index = args->ignore_index,
                                .reduction = args->reduction};
}

#endif
