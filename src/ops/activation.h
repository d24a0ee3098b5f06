/* Activation functions on the host. */
#ifndef KILN_OPS_ACTIVATION_H
#define KILN_OPS_ACTIVATION_H

#include "kiln/operations.h"

#include <stdbool.h>

/* The names of kiln_activation's values, ending with NULL: without the gated ones, and with them. */
extern const char *const kiln_activation_names[], *const kiln_activation_and_gate_names[];

static inline bool kiln_activation_gated(kiln_activation activation) { return activation >= KILN_SWIGLU; }

/* The function that a gated activation applies to its gate. Any other activation is its own. */
kiln_activation kiln_activation_of_gate(kiln_activation activation);

/* That function, and its derivative. */
double kiln_activate(kiln_activation activation, double x);
double kiln_activation_slope(kiln_activation activation, double x);

#endif
