/* Activation functions on the host. */
#ifndef KILN_OPS_ACTIVATION_H
#define KILN_OPS_ACTIVATION_H

#include "kiln/operations.h"

/* The names of kiln_activation's values, ending with NULL. */
extern const char *const kiln_activation_names[];

double kiln_activate(kiln_activation activation, double x);

#endif
