/* How a configuration of the Hopper GEMM would take a call: its tiles, stages and registers. */
#include "base/integer.h"
#include "ops/gemm/sm90.h"
#include "ops/layout.h"

enum {
  MAX_STAGES = 16,
  BARRIER_BYTES = 16 * MAX_STAGES + 16,
  RESERVED_SHARED_BYTES = 1024, /* for each block */
  LIST_REGISTERS = 6,           /* for a ragged call's tile, and the next */
  WORKING_REGISTERS = 30        /* what a consumer needs besides its sums and its epilogue */
};

/* `operand` has K last. Only 16-bit operands can be read transposed. */
static bool readable(const kiln_tensor *operand, bool transposed) {
  kiln_tensor stored = kiln_gemm_as_stored(operand, transposed);
  return kiln_tensor_mappable(&stored) && (!transposed || kiln_dtype_in(operand->dtype, KILN_HALVES));
}

int kiln_gemm_readable_axis(const kiln_call *call, const kiln_tensor *operand, bool is_a) {
  const kiln_gemm_args *args = kiln_call_args(call);
  bool gathered = is_a && kiln_tensor_present(&args->indices); /* only TMA rounds to TF32 as it loads */
  if (operand->dtype == KILN_FLOAT32 && (call->options.precision != KILN_PRECISION_TF32 || gathered)) return 0;
  int required = kiln_gemm_required_axis(call, is_a);
  return required != 1 && readable(operand, false) ? 2 : required != 2 && readable(operand, true);
}

static int slabs_of(const gemm_knobs *k) {
  return k->tile_m / GEMM_SLAB / (k->schedule == GEMM_PING_PONG ? 1 : k->consumers);
}

/* What four steps lose is far below the rounding of a bfloat16 result, but would show in any other. */
static int fp8_steps(const kiln_gemm_args *args, const gemm_knobs *k) {
  if (!kiln_dtype_in(args->a.dtype, KILN_FP8S)) return 0;
  bool scaled = kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b);
  bool coarse = args->out.dtype == KILN_BFLOAT16 && !args->epilogue;
  return coarse && !scaled && slabs_of(k) == 1 ? 4 : 1;
}

void kiln_gemm_sm90_plan(gemm_plan *plan, const kiln_call *call, const gemm_knobs *k) {
  const kiln_gemm_args *args = kiln_call_args(call);
  *(k->swap ? &plan->b[0] : &plan->a) = args->a;
  *(k->swap ? &plan->a : &plan->b[0]) = kiln_tensor_transpose(args->b, 1, 2);
  plan->products = 1 + kiln_tensor_present(&args->b_up);
  if (plan->products == 2) plan->b[1] = kiln_tensor_transpose(args->b_up, 1, 2);
  int a_axis = kiln_gemm_readable_axis(call, &plan->a, !k->swap),
      b_axis = kiln_gemm_readable_axis(call, &plan->b[0], k->swap);
  plan->readable = a_axis && b_axis, plan->a_transposed = a_axis == 1, plan->b_transposed = b_axis == 1;
  plan->ragged = kiln_gemm_ragged(call);
  plan->gather = !kiln_tensor_present(&args->indices) ? 0 : k->swap ? GEMM_GATHER_B : GEMM_GATHER_A;
  plan->operand_bytes = kiln_dtype_size(args->a.dtype);
  plan->fp8_steps = fp8_steps(args, k);

  plan->tiling = (gemm_tiling){k->tile_m * k->cluster_m, k->tile_n / plan->products * k->cluster_n,
                               GEMM_WIDTH / plan->operand_bytes, k->swap};
  plan->tiles = kiln_gemm_count_tiles(call, plan->tiling);
  plan->cluster = k->cluster_m * k->cluster_n * k->split_k;
  plan->blocks_per_sm = k->schedule == GEMM_LIGHT ? 2 : 1;
  plan->clusters = kiln_min(plan->tiles.most, kiln_resident_blocks(call, plan->blocks_per_sm) / plan->cluster);

  int room = (call->target->shared_bytes + RESERVED_SHARED_BYTES) / plan->blocks_per_sm - RESERVED_SHARED_BYTES;
  int fixed_bytes = k->consumers * 4 * GEMM_OUT_BOXES * 16 * 128 + BARRIER_BYTES;
  plan->stage_bytes = (k->tile_m + (int)kiln_round_up(k->tile_n, plan->b_transposed ? GEMM_SLAB : 1)) * GEMM_WIDTH;
  plan->stages = (int)kiln_min(MAX_STAGES, (room - fixed_bytes) / plan->stage_bytes);
  plan->shared_bytes = plan->stages * plan->stage_bytes + fixed_bytes;
  /* Under swap the columns are a run-time size, which no kernel is specialised on. */
  plan->whole_columns = !k->swap && plan->tiles.n % plan->tiling.columns == 0;
}

/* ---- Registers ---- */

static int spare_registers(const gemm_knobs *k, const gemm_plan *plan) {
  int registers = k->schedule == GEMM_LIGHT ? 168 : k->consumers == 3 ? 160 : plan->gather ? 232 : 240;
  return registers - WORKING_REGISTERS - (plan->ragged ? LIST_REGISTERS : 0) - slabs_of(k) * k->tile_n / 2;
}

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
    if (operation > STEP_STORE && operation < STEP_ADD) need.working += 6;
    if (operation >= STEP_ADD) arithmetic++;
    if (operation == STEP_LOAD && flags & LOAD_SAME_COLUMNS && !(flags & LOAD_SAME_ROWS)) need.for_rows += 6;
    if (operation == STEP_LOAD && !(flags & LOAD_SAME_COLUMNS)) {
      need.fetched += (flags & LOAD_SAME_ROWS ? 1 : 2) * (flags & LOAD_PAIRS ? kiln_dtype_size(STEP_B(word)) : 14);
      need.fetched += !(flags & LOAD_SAME_ROWS) && !plan->whole_columns; /* for the test of its bounds */
    }
  }
  need.working += (int)kiln_max(stored, 0) + (int)kiln_max(arithmetic, 0);
  if (plan->products == 2) need.working += 3 * (int)kiln_max(arithmetic - 1, 0); /* past the gate's own product */
  return need;
}

/* The fewest batches, and then the widest pieces. Pieces of 16 columns make narrow stores, and are a last resort
 * for tiles that leave room for the estimate to be wrong. */
gemm_pieces kiln_gemm_sm90_pieces(const gemm_knobs *k, const gemm_plan *plan, const kiln_kernel_spec *kernel) {
  register_need need = need_of(plan, kernel);
  int columns = k->tile_n / plan->products, spare = spare_registers(k, plan) - slabs_of(k) * need.for_rows;
  gemm_pieces best = {0};
  int narrowest = slabs_of(k) * k->tile_n / 2 > 128 ? 32 : 16;
  for (int piece = columns; piece >= (best.columns ? 32 : narrowest); piece = (int)kiln_round_up_power(piece) / 2) {
    int room = spare - piece / 16 * need.working, pieces = slabs_of(k) * columns / piece;
    if (columns % piece || room < piece / 16 * need.fetched) continue;
    int most = need.fetched ? room / (piece / 16 * need.fetched) : pieces, batches = (int)kiln_ceil_div(pieces, most);
    if (!best.columns || batches < best.batches)
      best = (gemm_pieces){piece, (int)kiln_ceil_div(pieces, batches), batches};
  }
  return best;
}

/* ---- Refusals ---- */

static const char *declines_operands(const kiln_call *call, const gemm_knobs *k, const gemm_plan *plan) {
  if (!plan->readable)
    return "it needs operands that are aligned to 16 bytes, dense along K unless 16-bit, not dense along a ragged "
           "dimension, and TF32 if float32";
  if (plan->gather && (plan->gather == GEMM_GATHER_A ? k->cluster_n : k->cluster_m) > 1)
    return "a gathered operand cannot be multicast";
  int columns = k->tile_n / plan->products;
  if (plan->products == 2) {
    if (k->swap) return "a second product cannot be swapped";
    if (!readable(&plan->b[1], plan->b_transposed))
      return "b_up must be aligned, and dense along the same dimension as b";
    if (columns % (plan->b_transposed ? GEMM_SLAB : 16)) return "its tile does not halve into whole boxes";
  }
  const kiln_gemm_args *args = kiln_call_args(call);
  if (kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b)) {
    if (k->swap) return "block scales cannot be swapped";
    if (kiln_tensor_present(&args->block_scale_b) && GEMM_SCALE_BLOCK % columns)
      return "its tile would span two blocks of b";
  }
  if (plan->operand_bytes == 1 && (k->schedule == GEMM_PING_PONG || spare_registers(k, plan) < k->tile_n / 2))
    return "fp8 needs registers for a second set of sums, and consumers that work together";
  return NULL;
}

gemm_pieces kiln_gemm_sm90_pieces_for(const kiln_call *call, const gemm_knobs *k, const gemm_plan *plan) {
  kiln_program program;
  kiln_kernel_spec kernel;
  gemm_epilogue unused;
  kiln_program_build(&program, kiln_call_args(call));
  kiln_program_bind(&program, k->swap, &kernel, &unused);
  return kiln_gemm_sm90_pieces(k, plan, &kernel);
}

const char *kiln_gemm_sm90_declines(const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  const char *reason = declines_operands(call, k, &plan);
  if (reason) return reason;
  if (plan.tiles.steps < k->split_k) return "K is too short to split";
  if (plan.clusters == 0) return "its cluster needs more SMs than it may use";
  if (plan.tiles.most > GEMM_MAX_TILES) return "there are too many tiles";
  return kiln_gemm_sm90_pieces_for(call, k, &plan).columns ? NULL
                                                           : "its tile leaves too few registers for the epilogue";
}
