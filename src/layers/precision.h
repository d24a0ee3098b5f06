/* A model's precision under an accuracy budget. Overflow and cancellation depend on the weights' values, so it is
 * settled for each model, when that is made: the model is run on a small sample and compared with itself in IEEE fp32.
 */
#ifndef KILN_LAYERS_PRECISION_H
#define KILN_LAYERS_PRECISION_H

#include "layers/model.h"
#include "operator/call.h"

/* Sets model->wide to the cheapest stages that bring it within its budget, and warns if there are any. The verdict is
 * stored by the weights' hash. */
kiln_status kiln_model_meet_budget(kiln_model *model, const kiln_load_options *options);

/* Reads a stored verdict: a value for model->wide, and the share of the budget that narrow operands took. */
kiln_status kiln_precision_read(const char *path, unsigned *wide, double *used);

/* Replaces a call's tolerance, or its lack of any accuracy, by the precision that is known to meet it. */
void kiln_model_settle_precision(const kiln_model *model, kiln_call *call);

#endif
