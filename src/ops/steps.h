/* The ids of operations that are only steps of others. They are listed, checked and tuned like any kiln_op, but they
 * are not API, and their structs are in their own folders. What Kiln stores names an operation, and never holds its id.
 */
#ifndef KILN_OPS_STEPS_H
#define KILN_OPS_STEPS_H

enum {
  KILN_OP_POOL = 1000,
  KILN_OP_COLUMN_SUM,
  KILN_OP_CROSS_ENTROPY_FUSED,
  KILN_OP_LOSS_TOTAL,
  KILN_OP_MOE_OFFSETS,
  KILN_OP_MOE_UNSORT,
  KILN_OP_MOE_ACTIVATION,
  KILN_OP_MOE_ACTIVATION_BACKWARD
};

#endif
