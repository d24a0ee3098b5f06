#include "layers/moe/table.h"

#include "ops/moe_sort/sort.h"

int64_t kiln_offset_count(const kiln_header *args, const int64_t *size) {
  (void)args;
  return size[E] + 1;
}

int64_t kiln_pair_count(const kiln_header *args, const int64_t *size) {
  (void)args;
  return kiln_routed_rows(size[T], size[K]);
}

kiln_status kiln_check_experts(const kiln_call *call, int32_t activation) {
  KILN_TRY(kiln_check_moe_limits(call->size[E], call->size[R]));
  return kiln_check_halves(activation, call->size[H]);
}

double kiln_expert_flops(const kiln_call *call, int first, int second) {
  const int64_t *size = call->size;
  return 2 * (double)size[R] * (double)size[D] * ((double)size[H] * first + (double)size[I] * second);
}

double kiln_forward_flops(const kiln_call *call) { return kiln_expert_flops(call, 1, 1); }

double kiln_backward_flops(const kiln_call *call, const kiln_tensor *x, const kiln_tensor *gate_up,
                           const kiln_tensor *down) {
  return kiln_expert_flops(call, kiln_tensor_present(x) + kiln_tensor_present(gate_up), 1 + kiln_tensor_present(down));
}

/* Every third expert has a third of the usual rows, and the next one the rest of them. */
double kiln_make_offset(const int64_t *size, int64_t expert, kiln_random *random) {
  (void)random;
  int64_t thirds = 3 * expert - (expert % 3 == 1 && expert < size[E] ? 2 : 0);
  int64_t offset = (size[R] - size[R] / 64) * thirds / (3 * kiln_max(size[E], 1));
  return (double)offset;
}
