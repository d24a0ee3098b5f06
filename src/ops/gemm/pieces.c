/* Cutting an epilogue into pieces that fit in a thread's spare registers, and how long they take. */
#include "base/integer.h"
#include "ops/gemm/plan.h"

#include <math.h>

/* What a thread needs for 16 columns of an epilogue: to hold what it fetched, and to work, given that the compiler
 * interleaves all their arithmetic. The weights are those that keep it from spilling. */
typedef struct {
  int fetched, working;
  int for_rows; /* once a slab, for all columns: the values and addresses of two rows */
} register_need;

static register_need need_of(const gemm_plan *plan, const kiln_kernel_spec *kernel) {
  register_need need = {0};
  int stored = 0, arithmetic = -2;
  for (int step = 0; step < kernel->step_count; step++) {
    uint32_t word = kernel->steps[step];
    int operation = STEP_OPERATION(word), flags = STEP_DETAIL(word);
    if (operation == STEP_PRODUCT) stored -= 8; /* results take the place of sums */
    if (operation == STEP_STORE) stored += 2 * kiln_dtype_size(STEP_STORE_DTYPE(word));
    if (operation == STEP_STORE && STEP_STORE_MODE(word) == STORE_ELEMENTS && plan->block.swap)
      need.working += 8; /* the offsets of its columns */
    if (operation > STEP_STORE && operation < STEP_ADD) need.working += 6;
    if (operation >= STEP_ADD) arithmetic++;
    if (operation == STEP_LOAD && flags & LOAD_SAME_COLUMNS && !(flags & LOAD_SAME_ROWS)) need.for_rows += 6;
    if (operation == STEP_LOAD && !(flags & LOAD_SAME_COLUMNS)) {
      need.fetched += (flags & LOAD_SAME_ROWS ? 1 : 2) * (flags & LOAD_PAIRS ? kiln_dtype_size(STEP_B(word)) : 14);
      need.fetched += !(flags & LOAD_SAME_ROWS) && !plan->whole_columns; /* for the test of its bounds */
    }
  }
  if (plan->block.split_k > 1 && need.working > 18) need.working += 40; /* NVRTC 12 spills past three functions */
  need.working += (int)kiln_max(stored, 0) + (int)kiln_max(arithmetic, 0);
  if (plan->products == 2) need.working += 3 * (int)kiln_max(arithmetic - 1, 0); /* past the gate's own product */
  return need;
}

/* The fewest batches, and then the widest pieces. Pieces of 16 columns make narrow stores, and are a last resort
 * for tiles that leave room for the estimate to be wrong. */
gemm_pieces kiln_gemm_pieces(const gemm_plan *plan, const kiln_kernel_spec *kernel) {
  register_need need = need_of(plan, kernel);
  int slabs = plan->block.slabs, columns = plan->block.warp_n / plan->products,
      spare = plan->spare_registers - slabs * need.for_rows;
  gemm_pieces best = {0};
  int narrowest = slabs * plan->block.warp_n / 2 > 128 ? 32 : 16;
  for (int piece = columns; piece >= (best.columns ? 32 : narrowest); piece = (int)kiln_round_up_power(piece) / 2) {
    int room = spare - piece / 16 * need.working, pieces = slabs * columns / piece;
    if (columns % piece || room < piece / 16 * need.fetched) continue;
    int most = need.fetched ? room / (piece / 16 * need.fetched) : pieces, batches = (int)kiln_ceil_div(pieces, most);
    if (!best.columns || batches < best.batches)
      best = (gemm_pieces){piece, (int)kiln_ceil_div(pieces, batches), batches};
  }
  return best;
}

gemm_pieces kiln_gemm_pieces_for(const gemm_plan *plan, const kiln_call *call) {
  kiln_program program;
  kiln_kernel_spec kernel;
  gemm_epilogue unused;
  kiln_gemm_plan_program(plan, call, &program);
  kiln_gemm_plan_bind(plan, &program, &kernel, &unused);
  return kiln_gemm_pieces(plan, &kernel);
}

double kiln_gemm_epilogue_cycles(const gemm_plan *plan, const kiln_call *call) {
  const gemm_block *k = &plan->block;
  kiln_program program;
  kiln_gemm_plan_program(plan, call, &program);
  double columns = (double)k->tile_n / plan->products, per_element = 0, scattered = 0;
  bool loads_matrices = false;
  for (int step = 0; step < program.step_count; step++) {
    uint32_t word = program.steps[step];
    int operation = STEP_OPERATION(word);
    if (operation > STEP_STORE && operation < STEP_ADD) per_element += 0.062;
    if (operation == STEP_LOAD && program.loads[STEP_A(word)].row && program.loads[STEP_A(word)].column) {
      per_element += 0.017 * kiln_dtype_size(STEP_B(word));
      loads_matrices = true;
    }
    if (operation == STEP_STORE) {
      kiln_tensor out = kiln_gemm_as_stored(program.stores[STEP_B(word)], k->swap);
      per_element += 0.07 * kiln_dtype_size(out.dtype);
      if (!kiln_tensor_storable(&out))
        scattered += 0.245 * fmin(k->tile_m, (double)plan->tiles.m) * fmin(columns, (double)plan->tiles.n);
    }
  }
  double waits = loads_matrices ? 1700.0 * (kiln_gemm_pieces_for(plan, call).batches - 1) : 0;
  double exchange = k->split_k > 1 ? 663 + 0.372 * k->tile_m * k->tile_n : 0;
  return 367 + (k->tile_m * columns * per_element + scattered) / k->split_k + waits + exchange;
}
