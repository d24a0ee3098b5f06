/* Activation functions on the host. */
#ifndef KILN_OPS_ACTIVATION_H
#define KILN_OPS_ACTIVATION_H

#include "base/tensor.h"
#include "kiln/operations.h"

/* The names of kiln_activation's values, ending with NULL: without the gated ones, and with them. */
extern const char *const kiln_activation_names[], *const kiln_activation_and_gate_names[];

static inline bool kiln_activation_gated(kiln_activation activation) { return activation >= KILN_SWIGLU; }

/* The function that a gated activation applies to its gate. Any other activation is its own. */
kiln_activation kiln_activation_of_gate(kiln_activation activation);

/* That function, and its derivative. */
double kiln_activate(kiln_activation activation, double x);
double kiln_activation_slope(kiln_activation activation, double x);

/* The width that an activation makes of this one; which, under a gated one, must be even. */
int64_t kiln_activated_width(int32_t activation, int64_t width);
kiln_status kiln_check_halves(int32_t activation, int64_t width);

/* The gates, and what they multiply. Without gates, those are all and nothing. */
typedef struct {
  kiln_tensor gate, up;
} kiln_halves;

/* Along the last dimension, where the gates come first or, if `interleaved`, at the even places. */
kiln_halves kiln_halves_of(kiln_tensor tensor, int32_t activation, bool interleaved);

#endif
