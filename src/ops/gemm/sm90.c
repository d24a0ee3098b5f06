#include "ops/gemm/sm90.h"

#include "base/integer.h"

enum { TOGETHER = GEMM_TOGETHER, PING_PONG = GEMM_PING_PONG, LIGHT = GEMM_LIGHT };

/* clang-format off */
static const gemm_knobs configs[] = {
    /* Large tiles need the least traffic. Many widths let the last wave of tiles come out nearly full. */
    {128, 256, 2, TOGETHER, 1, 1, 1, 0}, {128, 256, 2, TOGETHER, 2, 1, 1, 0}, {256, 128, 2, TOGETHER, 1, 1, 1, 0},
    {256, 160, 2, TOGETHER, 1, 2, 1, 0}, {256, 192, 2, TOGETHER, 1, 2, 1, 0}, {192, 192, 3, TOGETHER, 1, 1, 1, 0},
    {192, 128, 3, TOGETHER, 1, 1, 1, 0}, {128, 224, 2, TOGETHER, 1, 1, 1, 0}, {128, 192, 2, TOGETHER, 1, 1, 1, 0},
    {128, 96, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 2, 1, 0},
    {128, 192, 2, TOGETHER, 2, 1, 1, 0},
    /* Taking turns hides the epilogue, which matters when K is short or the epilogue costly. */
    {128, 192, 2, PING_PONG, 2, 1, 1, 0}, {128, 192, 2, PING_PONG, 1, 1, 1, 0}, {128, 160, 2, PING_PONG, 1, 1, 1, 0},
    {128, 128, 2, PING_PONG, 2, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {64, 256, 2, PING_PONG, 1, 1, 1, 0},
    {64, 192, 2, PING_PONG, 1, 1, 1, 0},  {64, 128, 2, PING_PONG, 1, 1, 1, 0},  {64, 96, 2, PING_PONG, 1, 1, 1, 0},
    {64, 64, 2, PING_PONG, 1, 1, 1, 0},   {64, 32, 2, PING_PONG, 1, 1, 1, 0},
    /* Small blocks leave room for the next kernel to start. */
    {64, 64, 1, LIGHT, 1, 1, 1, 0}, {64, 32, 1, LIGHT, 1, 1, 1, 0},
    /* Splitting K puts more SMs to work on a small result. */
    {128, 160, 2, TOGETHER, 1, 1, 2, 0}, {128, 128, 2, TOGETHER, 1, 1, 2, 0}, {128, 96, 2, TOGETHER, 1, 1, 2, 0},
    {128, 64, 2, TOGETHER, 1, 1, 2, 0},  {128, 64, 2, TOGETHER, 1, 1, 4, 0},  {64, 64, 1, TOGETHER, 1, 1, 2, 0},
    {64, 64, 1, TOGETHER, 1, 1, 4, 0},   {64, 32, 1, LIGHT, 1, 1, 4, 0},
    /* With few rows, the weights take the 64-row side of the instruction. */
    {64, 16, 1, LIGHT, 1, 1, 1, 1}, {64, 16, 1, LIGHT, 1, 1, 2, 1}, {64, 16, 1, LIGHT, 1, 1, 4, 1},
    /* Swapping also lets TMA store a result that is dense along M. */
    {128, 64, 2, TOGETHER, 1, 1, 1, 1}, {128, 256, 2, TOGETHER, 1, 1, 1, 1},
};
/* A ragged call has two consumers, so that the producer has a warpgroup to gather with. */
static const gemm_knobs ragged_m_configs[] = {
    {128, 256, 2, TOGETHER, 1, 1, 1, 0},  {128, 256, 2, TOGETHER, 2, 1, 1, 0},  {128, 256, 2, TOGETHER, 1, 2, 1, 0},
    {128, 192, 2, TOGETHER, 1, 1, 1, 0},  {128, 128, 2, TOGETHER, 1, 1, 1, 0},  {128, 192, 2, PING_PONG, 1, 1, 1, 0},
    {128, 192, 2, PING_PONG, 1, 2, 1, 0}, {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 2, 1, 0},
    {64, 256, 2, PING_PONG, 1, 1, 1, 0},  {64, 128, 2, PING_PONG, 1, 1, 1, 0},
};

static const gemm_knobs ragged_k_configs[] = {
    {128, 256, 2, TOGETHER, 1, 1, 1, 0},  {128, 256, 2, TOGETHER, 2, 1, 1, 0},  {128, 256, 2, TOGETHER, 1, 2, 1, 0},
    {128, 192, 2, PING_PONG, 1, 1, 1, 0}, {128, 192, 2, PING_PONG, 2, 1, 1, 0}, {128, 192, 2, PING_PONG, 1, 2, 1, 0},
    {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {128, 128, 2, PING_PONG, 2, 1, 1, 0},
    {128, 256, 2, TOGETHER, 1, 1, 1, 1},  {256, 128, 2, TOGETHER, 1, 1, 1, 1},  {128, 192, 2, PING_PONG, 1, 1, 1, 1},
    {128, 128, 2, PING_PONG, 1, 1, 1, 1}, {128, 128, 2, PING_PONG, 1, 2, 1, 1},
};
/* clang-format on */

static int64_t tile(const void *config, int dimension) {
  const gemm_knobs *k = config;
  if (dimension == GEMM_M || dimension == GEMM_N) return (dimension == GEMM_M) != k->swap ? k->tile_m : k->tile_n;
  return dimension == GEMM_K ? GEMM_WIDTH / 2 * k->split_k : 0;
}

static kiln_status map_operand(kiln_job *job, int ragged, gemm_operand *maps, const kiln_tensor *operand,
                               bool transposed, int rows, int blocks) {
  kiln_tensor stored = kiln_gemm_as_stored(operand, transposed);
  if (ragged == GEMM_RAGGED_K)
    stored.shape[0] = stored.shape[1], stored.strides[0] = stored.strides[1]; /* any origin */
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
    kiln_tensor out = kiln_gemm_as_stored(program->stores[STEP_B(*word)], swapped);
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

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  int columns = k->tile_n / plan.products;
  gemm_params params = {.block_scale_a = kiln_gemm_block_scales(&args->block_scale_a, 0),
                        .block_scale_b = kiln_gemm_block_scales(&args->block_scale_b, 1),
                        .a_batch_step = kiln_tensor_map_step(&plan.a, 0),
                        .gather = kiln_gemm_gather(call)};
  KILN_TRY(kiln_gemm_order_tiles(job, call, plan.tiling, plan.clusters, &params.order));
  if (plan.gather != GEMM_GATHER_A)
    KILN_TRY(map_operand(job, plan.ragged, &params.a, &plan.a, plan.a_transposed, k->tile_m, k->cluster_n));
  for (int i = 0; i < plan.products && plan.gather != GEMM_GATHER_B; i++) {
    params.b_batch_step[i] = kiln_tensor_map_step(&plan.b[i], 0);
    KILN_TRY(map_operand(job, plan.ragged, &params.b[i], &plan.b[i], plan.b_transposed, columns, k->cluster_m));
  }

  kiln_program program;
  KILN_TRY(kiln_program_build(&program, args));
  kiln_kernel_spec kernel = {.file = "ops/gemm/sm90.cu",
                             .entry = "gemm_sm90",
                             .threads = k->consumers * WARPGROUP + (k->consumers == 1 ? WARP : WARPGROUP),
                             .blocks_per_sm = plan.blocks_per_sm,
                             .cluster = plan.cluster,
                             .shared_bytes = plan.shared_bytes,
                             .starts_early = true,
                             .defines = {{"PIECE", 0}, /* these two follow from the bound program */
                                         {"BATCH", 0},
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
                                         {"RAGGED", plan.ragged},
                                         {"GATHER", plan.gather},
                                         {"INDEX_DTYPE", args->indices.dtype},
                                         {"FP8_STEPS", plan.fp8_steps},
                                         {"BLOCK_SCALE_A", kiln_tensor_present(&args->block_scale_a)},
                                         {"BLOCK_SCALE_B", kiln_tensor_present(&args->block_scale_b)},
                                         {"STORES", program.store_count},
                                         {"WHOLE_TILES", program.load_count > 0 && plan.whole_columns},
                                         {"FAST_MATH", true}}};
  kiln_program_bind(&program, k->swap, &kernel, &params.epilogue);
  gemm_pieces pieces = kiln_gemm_sm90_pieces(k, &plan, &kernel);
  kernel.defines[0].value = pieces.columns, kernel.defines[1].value = pieces.batch;
  KILN_TRY(map_stores(job, &program, k->swap, pieces.columns, &kernel, params.stores));
  return kiln_job_launch(job, &kernel, plan.clusters * plan.cluster, &params);
}

#define SM90_FAMILY(owner, list)                                                                           \
  KILN_GEMM_FAMILY(                                                                                        \
      owner, sm90, .tier = KILN_TIER_TUNED, .instruction = "wgmma", .min_arch = 90, .max_arch = 90,        \
      .knobs = {"tile_m", "tile_n", "consumers", "schedule", "cluster_m", "cluster_n", "split_k", "swap"}, \
      .configs = (list), .config_count = KILN_COUNT(list), .declines = kiln_gemm_sm90_declines,            \
      .estimate = kiln_gemm_sm90_estimate, .tile = tile, .run = run)

SM90_FAMILY(gemm, configs);
SM90_FAMILY(gemm_ragged_m, ragged_m_configs);
SM90_FAMILY(gemm_ragged_k, ragged_k_configs);
