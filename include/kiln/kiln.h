/* Kiln: GPU kernels for Transformers, compiled at run time. This is the header to include. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include "kiln/attention.h"
#include "kiln/checkpoint.h"
#include "kiln/core.h"
#include "kiln/gemm.h"
#include "kiln/linear.h"
#include "kiln/loss.h"
#include "kiln/moe.h"
#include "kiln/operations.h"
#include "kiln/operator.h"
#include "kiln/quantize.h"
#include "kiln/rows.h"
#include "kiln/transformer.h"

#endif
