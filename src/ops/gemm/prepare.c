/* From a plan to a kernel's parameters and defines. */
#include "ops/gemm/plan.h"

#include <string.h>

static kiln_status map_operand(kiln_job *job, const gemm_plan *plan, gemm_operand *maps, const kiln_tensor *operand,
                               bool transposed, int rows, int blocks) {
  kiln_tensor stored = kiln_gemm_as_stored(operand, transposed);
  if (plan->ragged == GEMM_RAGGED_K)
    stored.shape[0] = stored.shape[1], stored.strides[0] = stored.strides[1]; /* any origin */
  int depth = plan->tiling.depth;
  kiln_box box = {.rows = (transposed ? depth : rows) / blocks,
                  .columns = transposed ? GEMM_SLAB : depth,
                  .tf32 = operand->dtype == KILN_FLOAT32};
  KILN_TRY(kiln_job_tensor_map(job, &maps->whole, &stored, box));
  box.rows = (int)(operand->shape[1] % rows);
  return transposed || blocks > 1 || box.rows == 0 ? KILN_OK : kiln_job_tensor_map(job, &maps->last, &stored, box);
}

static kiln_status map_operands(kiln_job *job, const gemm_plan *plan, gemm_params *params) {
  const gemm_block *k = &plan->block;
  params->a_batch_step = kiln_tensor_map_step(&plan->a, 0);
  if (plan->gather != GEMM_GATHER_A)
    KILN_TRY(map_operand(job, plan, &params->a, &plan->a, plan->a_transposed, k->tile_m, k->cluster_n));
  for (int i = 0; i < plan->products && plan->gather != GEMM_GATHER_B; i++) {
    params->b_batch_step[i] = kiln_tensor_map_step(&plan->b[i], 0);
    KILN_TRY(map_operand(job, plan, &params->b[i], &plan->b[i], plan->b_transposed,
                         k->tile_n / (k->pair ? 2 : plan->products), k->pair ? 1 : k->cluster_m));
  }
  return KILN_OK;
}

/* Swapped, a result of one column is a row of M values, and a kernel must not depend on what divides M. */
static bool takes_boxes(const gemm_plan *plan, const kiln_tensor *stored) {
  return kiln_tensor_storable(stored) && !(plan->block.swap && stored->shape[1] == 1);
}

void kiln_gemm_plan_bind(const gemm_plan *plan, const kiln_program *program, kiln_kernel_spec *kernel,
                         gemm_epilogue *epilogue) {
  kiln_program_bind(program, plan->block.swap, kernel, epilogue);
  for (uint32_t *word = kernel->steps; word < kernel->steps + kernel->step_count; word++) {
    if (STEP_OPERATION(*word) != STEP_STORE) continue;
    kiln_tensor out = kiln_gemm_as_stored(program->stores[STEP_B(*word)], plan->block.swap);
    int mode = takes_boxes(plan, &out)                   ? STORE_BOXES
               : out.strides[2] == 1 && out.shape[2] > 1 ? STORE_ROWS
                                                         : STORE_ELEMENTS;
    *word |= STEP_WORD(0, 0, 0, mode << 4);
  }
}

static kiln_status map_stores(kiln_job *job, const gemm_plan *plan, const kiln_program *program, int piece,
                              tensor_map *maps) {
  for (int slot = 0; slot < program->store_count; slot++) {
    kiln_tensor out = kiln_gemm_as_stored(program->stores[slot], plan->block.swap);
    int size = kiln_dtype_size(out.dtype);
    kiln_box box = {.rows = 16, .columns = GEMM_BOX_WIDTH(piece * size) / size};
    if (takes_boxes(plan, &out)) KILN_TRY(kiln_job_tensor_map(job, &maps[slot], &out, box));
  }
  return KILN_OK;
}

/* Whether TMA adds the result to a float32 c that is also out, so that the epilogue need not load it. */
static bool store_adds(const gemm_plan *plan, const kiln_gemm_args *args) {
  kiln_tensor out = kiln_gemm_as_stored(&args->out, plan->block.swap);
  return plan->block.tma_stores && !plan->ragged && args->accumulates && out.dtype == KILN_FLOAT32 &&
         takes_boxes(plan, &out);
}

kiln_status kiln_gemm_plan_program(const gemm_plan *plan, const kiln_call *call, kiln_program *program) {
  const kiln_gemm_args *args = kiln_call_args(call);
  return kiln_program_build_for(program, args, store_adds(plan, args));
}

static void add_defines(kiln_kernel_spec *kernel, const gemm_plan *plan, const kiln_call *call,
                        const kiln_program *program, gemm_pieces pieces) {
  const kiln_gemm_args *args = kiln_call_args(call);
  const gemm_block *k = &plan->block;
  const kiln_define defines[] = {
      {"TILE_M", k->tile_m},
      {"TILE_N", k->tile_n},
      {"CLUSTER_M", k->cluster_m},
      {"CLUSTER_N", k->cluster_n},
      {"SPLIT_K", k->split_k},
      {"STAGES", plan->stages},
      {"STEP_BYTES", plan->tiling.depth * plan->operand_bytes},
      {"OPERAND_BYTES", plan->operand_bytes},
      {"A_DTYPE", plan->a.dtype},
      {"B_DTYPE", plan->b[0].dtype},
      {"A_TRANSPOSED", plan->a_transposed},
      {"B_TRANSPOSED", plan->b_transposed},
      {"PRODUCTS", plan->products},
      {"RAGGED", plan->ragged},
      {"COUNTED", kiln_gemm_counted(call, k->swap)},
      {"GATHER", plan->gather},
      {"INDEX_DTYPE", args->indices.dtype},
      {"WHOLE_VECTORS", plan->gather && kiln_gemm_gather(call).columns % (16 / plan->operand_bytes) == 0},
      {"BLOCK_SCALE_A", kiln_tensor_present(&args->block_scale_a)},
      {"BLOCK_SCALE_B", kiln_tensor_present(&args->block_scale_b)},
      {"PIECE", pieces.columns},
      {"BATCH", pieces.batch},
      {"STORES", program->store_count},
      {"TMA_STORES", k->tma_stores},
      {"WHOLE_TILES", program->load_count > 0 && plan->whole_columns},
      {"ADDS", store_adds(plan, args)},
      {"FAST_MATH", true}};
  kiln_define *unused = kernel->defines;
  while (unused->name) unused++;
  memcpy(unused, defines, sizeof defines);
}

kiln_status kiln_gemm_prepare(kiln_job *job, const gemm_plan *plan, kiln_kernel_spec *kernel, gemm_params *params) {
  const kiln_call *call = kiln_job_current_call(job);
  const kiln_gemm_args *args = kiln_call_args(call);
  *params = (gemm_params){.block_scale_a = kiln_gemm_block_scales(&args->block_scale_a, 0),
                          .block_scale_b = kiln_gemm_block_scales(&args->block_scale_b, 1),
                          .gather = kiln_gemm_gather(call)};
  KILN_TRY(kiln_gemm_order_tiles(job, call, plan->tiling, plan->clusters, &params->order));
  if (plan->block.tma_loads) KILN_TRY(map_operands(job, plan, params));

  kiln_program program;
  KILN_TRY(kiln_gemm_plan_program(plan, call, &program));
  kiln_gemm_plan_bind(plan, &program, kernel, &params->epilogue);
  gemm_pieces pieces = kiln_gemm_pieces(plan, kernel);
  add_defines(kernel, plan, call, &program, pieces);
  return plan->block.tma_stores ? map_stores(job, plan, &program, pieces.columns, params->stores) : KILN_OK;
}
