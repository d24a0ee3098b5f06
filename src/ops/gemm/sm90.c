#include "ops/gemm/sm90.h"

#include "base/integer.h"

enum { TOGETHER = GEMM_TOGETHER, PING_PONG = GEMM_PING_PONG, LIGHT = GEMM_LIGHT };

/* clang-format off */
static const gemm_knobs configs[] = {
    /* Large tiles need the least traffic. Many widths let the last wave of tiles come out nearly full. */
    {128, 256, 2, TOGETHER, 1, 1, 1, 0}, {128, 256, 2, TOGETHER, 2, 1, 1, 0}, {256, 128, 2, TOGETHER, 1, 1, 1, 0},
    {256, 128, 2, TOGETHER, 1, 2, 1, 0}, {256, 160, 2, TOGETHER, 1, 2, 1, 0}, {256, 192, 2, TOGETHER, 1, 2, 1, 0},
    {192, 192, 3, TOGETHER, 1, 1, 1, 0}, {192, 128, 3, TOGETHER, 1, 1, 1, 0}, {128, 224, 2, TOGETHER, 1, 1, 1, 0},
    {128, 192, 2, TOGETHER, 1, 1, 1, 0}, {128, 160, 2, TOGETHER, 1, 1, 1, 0}, {128, 128, 2, TOGETHER, 1, 1, 1, 0},
    {128, 96, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 2, 1, 0},
    /* Taking turns hides the epilogue, which matters when K is short or the epilogue costly. */
    {128, 192, 2, PING_PONG, 2, 1, 1, 0}, {128, 192, 2, PING_PONG, 1, 1, 1, 0}, {128, 160, 2, PING_PONG, 1, 1, 1, 0},
    {128, 128, 2, PING_PONG, 2, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {64, 256, 2, PING_PONG, 1, 1, 1, 0},
    {64, 192, 2, PING_PONG, 1, 1, 1, 0},  {64, 128, 2, PING_PONG, 1, 1, 1, 0},  {64, 96, 2, PING_PONG, 1, 1, 1, 0},
    {64, 64, 2, PING_PONG, 1, 1, 1, 0},   {64, 32, 2, PING_PONG, 1, 1, 1, 0},
    /* Small blocks leave room for the next kernel to start. */
    {64, 128, 1, LIGHT, 1, 1, 1, 0}, {64, 64, 1, LIGHT, 1, 1, 1, 0}, {64, 32, 1, LIGHT, 1, 1, 1, 0},
    /* Splitting K puts more SMs to work on a small result. */
    {128, 160, 2, TOGETHER, 1, 1, 2, 0}, {128, 128, 2, TOGETHER, 1, 1, 2, 0}, {128, 96, 2, TOGETHER, 1, 1, 2, 0},
    {128, 64, 2, TOGETHER, 1, 1, 2, 0},  {128, 64, 2, TOGETHER, 1, 1, 4, 0},  {64, 128, 1, TOGETHER, 1, 1, 2, 0},
    {64, 64, 1, TOGETHER, 1, 1, 2, 0},   {64, 64, 1, TOGETHER, 1, 1, 4, 0},   {64, 32, 1, LIGHT, 1, 1, 4, 0},
    /* With few rows, the weights take the 64-row side of the instruction. */
    {64, 16, 1, TOGETHER, 1, 1, 1, 1}, {64, 16, 1, LIGHT, 1, 1, 1, 1},    {64, 16, 1, LIGHT, 1, 1, 2, 1},
    {64, 16, 1, LIGHT, 1, 1, 4, 1},    {64, 32, 1, TOGETHER, 1, 1, 1, 1}, {64, 32, 1, LIGHT, 1, 1, 2, 1},
    /* Swapping also lets TMA store a result that is dense along M. */
    {128, 64, 2, TOGETHER, 1, 1, 1, 1}, {128, 256, 2, TOGETHER, 1, 1, 1, 1},
};
/* clang-format on */

enum {
  MAX_STAGES = 16,
  BARRIER_BYTES = 16 * MAX_STAGES + 16,
  RESERVED_SHARED_BYTES = 1024, /* for each block */
  WORKING_REGISTERS = 30        /* what a consumer needs besides its sums and its epilogue */
};

/* ---- The plan ---- */

static kiln_tensor as_stored(const kiln_tensor *operand, bool transposed) {
  return transposed ? kiln_tensor_transpose(*operand, 1, 2) : *operand;
}

/* `operand` has K last. Only 16-bit operands can be read transposed. */
static bool readable(const kiln_tensor *operand, bool transposed) {
  kiln_tensor stored = as_stored(operand, transposed);
  return kiln_tensor_mappable(&stored) && (!transposed || kiln_dtype_in(operand->dtype, KILN_HALVES));
}

bool kiln_gemm_sm90_reads(const kiln_call *call, const kiln_tensor *operand) {
  return (operand->dtype != KILN_FLOAT32 || call->options.precision == KILN_PRECISION_TF32) &&
         (readable(operand, false) || readable(operand, true));
}

void kiln_gemm_sm90_plan(gemm_plan *plan, const kiln_call *call, const gemm_knobs *k) {
  const kiln_gemm_args *args = kiln_call_args(call);
  *(k->swap ? &plan->b[0] : &plan->a) = args->a;
  *(k->swap ? &plan->a : &plan->b[0]) = kiln_tensor_transpose(args->b, 1, 2);
  plan->products = 1 + kiln_tensor_present(&args->b_up);
  if (plan->products == 2) plan->b[1] = kiln_tensor_transpose(args->b_up, 1, 2);
  plan->a_transposed = !kiln_tensor_mappable(&plan->a);
  plan->b_transposed = !kiln_tensor_mappable(&plan->b[0]);
  plan->operand_bytes = kiln_dtype_size(args->a.dtype);

  plan->m = plan->a.shape[1];
  plan->n = plan->b[0].shape[1];
  plan->steps = kiln_ceil_div(call->size[GEMM_K] * plan->operand_bytes, GEMM_WIDTH);
  plan->tiles_m = kiln_ceil_div(plan->m, (int64_t)k->tile_m * k->cluster_m);
  plan->tiles_n = kiln_ceil_div(plan->n, (int64_t)k->tile_n / plan->products * k->cluster_n);
  plan->tiles = call->size[GEMM_B] * plan->tiles_m * plan->tiles_n;
  plan->cluster = k->cluster_m * k->cluster_n * k->split_k;
  plan->blocks_per_sm = k->schedule == LIGHT ? 2 : 1;
  plan->clusters = kiln_min(plan->tiles, call->target->sm_count * plan->blocks_per_sm / plan->cluster);

  int room = (call->target->shared_bytes + RESERVED_SHARED_BYTES) / plan->blocks_per_sm - RESERVED_SHARED_BYTES;
  int fixed_bytes = k->consumers * 4 * GEMM_OUT_BOXES * 16 * 128 + BARRIER_BYTES;
  plan->stage_bytes = (k->tile_m + (int)kiln_round_up(k->tile_n, plan->b_transposed ? GEMM_SLAB : 1)) * GEMM_WIDTH;
  plan->stages = (int)kiln_min(MAX_STAGES, (room - fixed_bytes) / plan->stage_bytes);
  plan->shared_bytes = plan->stages * plan->stage_bytes + fixed_bytes;
}

static int spare_registers(const gemm_knobs *k, int kept_sums) {
  int registers = k->schedule == LIGHT ? 168 : k->consumers == 3 ? 160 : 240;
  int team = k->schedule == PING_PONG ? 1 : k->consumers;
  return registers - WORKING_REGISTERS - k->tile_m / team * k->tile_n / WARPGROUP - kept_sums;
}

/* The registers that a thread needs for 16 columns of the epilogue, given that the compiler starts all their loads at
 * once and interleaves their arithmetic. The weights are those that keep it from spilling. */
static int epilogue_registers(const kiln_kernel_spec *kernel) {
  int registers = 0, stored = 0, arithmetic = -2;
  for (int step = 0; step < kernel->step_count; step++) {
    uint32_t word = kernel->steps[step];
    int flags = STEP_DETAIL(word);
    if (STEP_OPERATION(word) == STEP_PRODUCT) stored -= 8; /* results take the place of sums */
    if (STEP_OPERATION(word) == STEP_STORE) stored += 2 * kiln_dtype_size(STEP_STORE_DTYPE(word));
    if (STEP_OPERATION(word) > STEP_STORE && STEP_OPERATION(word) < STEP_ADD) registers += 6;
    if (STEP_OPERATION(word) >= STEP_ADD) arithmetic++;
    if (STEP_OPERATION(word) != STEP_LOAD || flags & LOAD_SAME_COLUMNS) continue;
    registers += (flags & LOAD_SAME_ROWS ? 1 : 2) * (flags & LOAD_PAIRS ? kiln_dtype_size(STEP_B(word)) : 14);
  }
  return registers + (int)kiln_max(stored, 0) + (int)kiln_max(arithmetic, 0);
}

/* The most columns whose epilogue fits in registers, or 0 if none does. */
static int piece_columns(const gemm_knobs *k, int columns, const kiln_kernel_spec *kernel) {
  int registers = epilogue_registers(kernel), spare = spare_registers(k, 0);
  for (int piece = columns; piece >= 16; piece = (int)kiln_round_up_power(piece) / 2) {
    if (columns % piece == 0 && piece / 16 * registers <= spare) return piece;
  }
  return 0;
}

static const char *declines_operands(const kiln_call *call, const gemm_knobs *k, const gemm_plan *plan) {
  if (!kiln_gemm_sm90_reads(call, &plan->a) || !kiln_gemm_sm90_reads(call, &plan->b[0]))
    return "it needs operands that are aligned to 16 bytes, dense along K unless 16-bit, and TF32 if float32";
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
  if (plan->operand_bytes == 1 && (k->schedule == PING_PONG || spare_registers(k, k->tile_n / 2) < 0))
    return "fp8 needs registers for a second set of sums, and consumers that work together";
  return NULL;
}

static const char *declines(const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  const char *reason = declines_operands(call, k, &plan);
  if (reason) return reason;
  if (plan.steps < k->split_k) return "K is too short to split";
  if (plan.clusters == 0) return "its cluster needs more SMs than it may use";
  if (plan.tiles > INT32_MAX / 2) return "there are too many tiles";

  kiln_program program;
  kiln_kernel_spec kernel;
  gemm_epilogue unused;
  kiln_program_build(&program, kiln_call_args(call));
  kiln_program_bind(&program, k->swap, &kernel, &unused);
  return piece_columns(k, k->tile_n / plan.products, &kernel) ? NULL
                                                              : "its tile leaves too few registers for the epilogue";
}

static int64_t tile(const void *config, int dimension) {
  const gemm_knobs *k = config;
  if (dimension == GEMM_M || dimension == GEMM_N) return (dimension == GEMM_M) != k->swap ? k->tile_m : k->tile_n;
  return dimension == GEMM_K ? GEMM_WIDTH / 2 * k->split_k : 0;
}

/* ---- Launching ---- */

static kiln_status map_operand(kiln_job *job, gemm_operand *maps, const kiln_tensor *operand, bool transposed, int rows,
                               int blocks) {
  kiln_tensor stored = as_stored(operand, transposed);
  int depth = GEMM_WIDTH / kiln_dtype_size(operand->dtype);
  kiln_box box = {.rows = (transposed ? depth : rows) / blocks,
                  .columns = transposed ? GEMM_SLAB : depth,
                  .tf32 = operand->dtype == KILN_FLOAT32};
  KILN_TRY(kiln_job_tensor_map(job, &maps->whole, &stored, box));
  box.rows = (int)(operand->shape[1] % rows);
  return transposed || blocks > 1 || box.rows == 0 ? KILN_OK : kiln_job_tensor_map(job, &maps->last, &stored, box);
}

/* Gives each store in the kernel's program the best mode that its tensor allows. */
static kiln_status map_stores(kiln_job *job, const kiln_program *program, bool swapped, int piece,
                              kiln_kernel_spec *kernel, tensor_map *maps) {
  for (uint32_t *word = kernel->steps; word < kernel->steps + kernel->step_count; word++) {
    if (STEP_OPERATION(*word) != STEP_STORE) continue;
    kiln_tensor out = as_stored(program->stores[STEP_B(*word)], swapped);
    int size = kiln_dtype_size(out.dtype);
    int mode = kiln_tensor_storable(&out)                ? STORE_BOXES
               : out.strides[2] == 1 && out.shape[2] > 1 ? STORE_ROWS
                                                         : STORE_ELEMENTS;
    kiln_box box = {.rows = 16, .columns = GEMM_BOX_WIDTH(piece * size) / size};
    if (mode == STORE_BOXES) KILN_TRY(kiln_job_tensor_map(job, &maps[STEP_B(*word)], &out, box));
    *word |= STEP_WORD(0, 0, 0, mode << 4);
  }
  return KILN_OK;
}

/* The tiles in flight make about a square, which is the shape that needs the fewest rows and columns in L2. */
static int band_of(const gemm_plan *plan, const gemm_knobs *k) {
  return (int)kiln_min(plan->tiles_m, 2048 / (k->tile_m * k->cluster_m));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  int columns = k->tile_n / plan.products;
  gemm_sm90_params params = {.block_scale_a = kiln_gemm_block_scales(&args->block_scale_a, 0),
                             .block_scale_b = kiln_gemm_block_scales(&args->block_scale_b, 1),
                             .m = (int)plan.m,
                             .n = (int)plan.n,
                             .steps = (int)plan.steps,
                             .tiles_m = (int)plan.tiles_m,
                             .tiles_n = (int)plan.tiles_n,
                             .tiles = (int)plan.tiles,
                             .band = band_of(&plan, k),
                             .a_batch_step = kiln_tensor_map_step(&plan.a, 0)};
  KILN_TRY(map_operand(job, &params.a, &plan.a, plan.a_transposed, k->tile_m, k->cluster_n));
  for (int i = 0; i < plan.products; i++) {
    params.b_batch_step[i] = kiln_tensor_map_step(&plan.b[i], 0);
    KILN_TRY(map_operand(job, &params.b[i], &plan.b[i], plan.b_transposed, columns, k->cluster_m));
  }

  kiln_program program;
  KILN_TRY(kiln_program_build(&program, args));
  /* Under swap the columns are a run-time size, which no kernel is specialised on. */
  bool whole_tiles = program.load_count > 0 && !k->swap && plan.n % ((int64_t)columns * k->cluster_n) == 0;
  kiln_kernel_spec kernel = {.file = "ops/gemm/sm90.cu",
                             .entry = "gemm_sm90",
                             .threads = k->consumers * WARPGROUP + (k->consumers == 1 ? WARP : WARPGROUP),
                             .blocks_per_sm = plan.blocks_per_sm,
                             .cluster = plan.cluster,
                             .shared_bytes = plan.shared_bytes,
                             .starts_early = true,
                             .defines = {{"PIECE", 0},
                                         {"TILE_M", k->tile_m},
                                         {"TILE_N", k->tile_n},
                                         {"CONSUMERS", k->consumers},
                                         {"SCHEDULE", k->schedule},
                                         {"CLUSTER_M", k->cluster_m},
                                         {"CLUSTER_N", k->cluster_n},
                                         {"SPLIT_K", k->split_k},
                                         {"STAGES", plan.stages},
                                         {"OPERAND_BYTES", plan.operand_bytes},
                                         {"A_DTYPE", plan.a.dtype},
                                         {"B_DTYPE", plan.b[0].dtype},
                                         {"A_TRANSPOSED", plan.a_transposed},
                                         {"B_TRANSPOSED", plan.b_transposed},
                                         {"PRODUCTS", plan.products},
                                         {"BLOCK_SCALE_A", kiln_tensor_present(&args->block_scale_a)},
                                         {"BLOCK_SCALE_B", kiln_tensor_present(&args->block_scale_b)},
                                         {"STORES", program.store_count},
                                         {"WHOLE_TILES", whole_tiles},
                                         {"FAST_MATH", true}}};
  kiln_program_bind(&program, k->swap, &kernel, &params.epilogue);
  int piece = kernel.defines[0].value = piece_columns(k, columns, &kernel);
  KILN_TRY(map_stores(job, &program, k->swap, piece, &kernel, params.stores));
  return kiln_job_launch(job, &kernel, plan.clusters * plan.cluster, &params);
}

const kiln_family kiln_gemm_sm90 = {
    .name = "gemm_sm90",
    .operation = &kiln_gemm_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"tile_m", "tile_n", "consumers", "schedule", "cluster_m", "cluster_n", "split_k", "swap"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = kiln_gemm_sm90_estimate,
    .tile = tile,
    .run = run,
};
