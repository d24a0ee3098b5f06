/* The argument structs of the operations that work along the last dimension, in the terms of operations.h.
 *
 * A backward operation takes the gradients of the forward one's outputs and gives those of its inputs. Arithmetic is
 * in float32 or better, and a repeated call gives the same bits, weight gradients and reduced losses included. */
#ifndef KILN_ROWS_H
#define KILN_ROWS_H

#include "kiln/operations.h"

/* sum = x + residual;  out = (sum - mean) * rstd * (weight + weight_offset) + bias, where rstd is 1 / sqrt(eps + the
 * mean square of sum - mean). For RMSNorm the mean is taken as 0. */
typedef struct kiln_norm_args {
  kiln_header header;
  kiln_tensor x;        /* [..., N], float */
  kiln_tensor weight;   /* optional: [N], float. Without it the factor is 1, whatever weight_offset is. */
  kiln_tensor bias;     /* optional: [N], float */
  kiln_tensor residual; /* optional: [..., N], float */
  kiln_tensor mask;     /* optional: [...], bool. Where it is false, out is 0 whatever the row holds. */
  kiln_tensor out;      /* [..., N], float; may be x */
  kiln_tensor sum;      /* optional: [..., N], float; may be residual */
  double eps;           /* 1e-5 for LayerNorm, 1e-6 for RMSNorm */
  double weight_offset; /* 0 */
  kiln_tensor rstd;     /* optional output: [...], float32 */
  kiln_tensor mean;     /* optional output: [...], float32. RMSNorm ignores it. */
  kiln_tensor copy;     /* optional output: [..., N], float; the values of out, for when another dtype is wanted too */
} kiln_norm_args, kiln_layernorm_args, kiln_rmsnorm_args;

/* The backward pass of a norm with no mask. */
typedef struct kiln_norm_backward_args {
  kiln_header header;
  kiln_tensor x;             /* [..., N], float: what was normalised, so the forward `sum` if there was a residual */
  kiln_tensor weight;        /* optional: [N], float */
  kiln_tensor rstd;          /* [...], float32 */
  kiln_tensor mean;          /* [...], float32. RMSNorm ignores it. */
  kiln_tensor grad_out;      /* [..., N], float */
  kiln_tensor grad_sum;      /* optional: [..., N], float */
  kiln_tensor grad_x;        /* [..., N], float; may be grad_out */
  kiln_tensor grad_residual; /* optional: [..., N], float; the values of grad_x, for when another dtype is wanted */
  kiln_tensor grad_weight;   /* optional: [N], float */
  kiln_tensor grad_bias;     /* optional: [N], float */
  double weight_offset;      /* 0 */
} kiln_norm_backward_args, kiln_layernorm_backward_args, kiln_rmsnorm_backward_args;

/* out = exp(x) / sum(exp(x)). A row that is all -inf gives NaN. */
typedef struct kiln_softmax_args {
  kiln_header header;
  kiln_tensor x;   /* [..., N], float */
  kiln_tensor out; /* [..., N], float; may be x */
} kiln_softmax_args;

typedef struct kiln_softmax_backward_args {
  kiln_header header;
  kiln_tensor out;      /* [..., N], float: the forward result */
  kiln_tensor grad_out; /* [..., N], float */
  kiln_tensor grad_x;   /* [..., N], float; may be grad_out */
} kiln_softmax_backward_args;

typedef enum kiln_reduction { KILN_REDUCTION_MEAN = 0, KILN_REDUCTION_SUM = 1 } kiln_reduction;

/* With z = softcap * tanh(x / softcap), lse = log(sum(exp(z))), w = weight and s = label_smoothing, a row whose target
 * is t has the loss
 *
 *     w[t] * ((1 - s) * (lse - z[t]) + z_loss * lse^2) + s * mean(w * (lse - z)).
 *
 * A row whose target is ignore_index has a loss and a weight of 0. Any other target outside [0, V) gives NaN, with a
 * weight of 1. */
typedef struct kiln_cross_entropy_args {
  kiln_header header;
  kiln_tensor x;            /* [..., V], float; V >= 1 */
  kiln_tensor target;       /* [...], int32 or int64 */
  kiln_tensor weight;       /* optional: [V], float */
  kiln_tensor losses;       /* [...], float32: each row's */
  kiln_tensor lse;          /* optional output: [...], float32 */
  kiln_tensor loss;         /* optional output: rank 0, float32; the sum of the losses, over total_weight for a mean */
  kiln_tensor total_weight; /* optional output: rank 0, float32; the sum of w[t] over the rows */
  int64_t ignore_index;     /* -100 */
  double label_smoothing;   /* 0; at most 1 */
  double z_loss;            /* 0 */
  double softcap;           /* 0, the default, means that z is x */
  int32_t reduction;        /* kiln_reduction, for `loss`; the mean by default */
  int32_t reserved;
} kiln_cross_entropy_args;

/* An ignored row's gradient is 0, and that of a row whose target is out of range is NaN. */
typedef struct kiln_cross_entropy_backward_args {
  kiln_header header;
  kiln_tensor x, target, weight; /* as in the forward call */
  kiln_tensor lse;               /* [...], float32 */
  kiln_tensor grad_losses;       /* [...], float. After a sum or a mean: the gradient of `loss`, with strides of 0. */
  kiln_tensor total_weight;      /* optional: rank 0, float32. It divides grad_losses, so give it after a mean. */
  kiln_tensor grad_x;            /* [..., V], float; may be x */
  int64_t ignore_index;          /* these four as in the forward call */
  double label_smoothing, z_loss, softcap;
} kiln_cross_entropy_backward_args;

/* Turns the first F pairs of each head: (a, b) becomes (a * cos - b * sin, b * cos + a * sin). The rest is copied.
 * A position outside the tables makes the token's pairs NaN. */
typedef struct kiln_rotary_args {
  kiln_header header;
  kiln_tensor x;         /* [..., S, H, D], float */
  kiln_tensor cos;       /* [P, F], float; 2 * F <= D */
  kiln_tensor sin;       /* as cos */
  kiln_tensor positions; /* optional: [..., S], int32 or int64. Without it token s is at position s, and P >= S. */
  kiln_tensor out;       /* [..., S, H, D], float; may be x */
  int32_t interleaved;   /* pair i is elements i and F + i, or if this is not 0, 2 * i and 2 * i + 1 */
  int32_t reserved;
} kiln_rotary_args;

typedef struct kiln_rotary_backward_args {
  kiln_header header;
  kiln_tensor grad_out;            /* [..., S, H, D], float */
  kiln_tensor cos, sin, positions; /* as in the forward call */
  kiln_tensor grad_x;              /* [..., S, H, D], float; may be grad_out */
  int32_t interleaved;
  int32_t reserved;
} kiln_rotary_backward_args;

/* out = activation(x) * up. For a gated activation `x` is the gate and `up` is required: they may be the two halves,
 * or the even and odd columns, of one tensor. */
typedef struct kiln_activation_args {
  kiln_header header;
  kiln_tensor x;      /* [..., N], float */
  kiln_tensor up;     /* optional: [..., N], float */
  kiln_tensor out;    /* [..., N], float; may be x or up */
  int32_t activation; /* kiln_activation */
  int32_t reserved;
} kiln_activation_args;

typedef struct kiln_activation_backward_args {
  kiln_header header;
  kiln_tensor x, up;    /* as in the forward call */
  kiln_tensor grad_out; /* [..., N], float */
  kiln_tensor grad_x;   /* [..., N], float; may be x or grad_out */
  kiln_tensor grad_up;  /* optional: [..., N], float; may be up */
  int32_t activation;   /* kiln_activation */
  int32_t reserved;
} kiln_activation_backward_args;

#endif
