#include "base/integer.h"
#include "ops/gemm/params.cuh"
#include "ops/gemm/program.h"
#include "ops/gemm/tiles.h"
#include "ops/layout.h"

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == GEMM_B ? 0 : dimension == GEMM_K ? GEMM_GENERAL_DEPTH : GEMM_GENERAL_TILE;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_tensor b = kiln_tensor_transpose(args->b, 1, 2), b_up = kiln_tensor_transpose(args->b_up, 1, 2);
  int ragged = kiln_gemm_ragged(call);
  gemm_general_params params = {.a = kiln_gemm_matrix(&args->a),
                                .b = {kiln_gemm_matrix(&b), kiln_gemm_matrix(&b_up)},
                                .block_scale_a = kiln_gemm_block_scales(&args->block_scale_a, 0),
                                .block_scale_b = kiln_gemm_block_scales(&args->block_scale_b, 1),
                                .batches = call->size[GEMM_B],
                                .m = call->size[GEMM_M],
                                .n = call->size[GEMM_N],
                                .k = call->size[GEMM_K],
                                .indices = kiln_gemm_integers(&args->indices),
                                .sources = args->a.shape[ragged == GEMM_RAGGED_K ? 2 : 1]};
  kiln_kernel_spec kernel = {.file = "ops/gemm/general.cu",
                             .entry = "gemm_general",
                             .threads = 256,
                             .blocks_per_sm = 2,
                             .shared_bytes = 2 * GEMM_GENERAL_DEPTH * (GEMM_GENERAL_TILE + 4) * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"A_DTYPE", args->a.dtype},
                                         {"B_DTYPE", args->b.dtype},
                                         {"PRODUCTS", 1 + kiln_tensor_present(&b_up)},
                                         {"BLOCK_SCALE_A", kiln_tensor_present(&args->block_scale_a)},
                                         {"BLOCK_SCALE_B", kiln_tensor_present(&args->block_scale_b)},
                                         {"RAGGED", ragged},
                                         {"INDEX_DTYPE", args->indices.dtype},
                                         {"WHOLE_TILES", false},
                                         {"FAST_MATH", false}}};
  kiln_program program;
  KILN_TRY(kiln_program_build(&program, args));
  kiln_program_bind(&program, false, &kernel, &params.epilogue);
  gemm_tiling tiling = {GEMM_GENERAL_TILE, GEMM_GENERAL_TILE, GEMM_GENERAL_DEPTH, false};
  int64_t blocks = kiln_looping_blocks(call, kiln_gemm_count_tiles(call, tiling).most);
  if (ragged) KILN_TRY(kiln_gemm_order_tiles(job, call, tiling, blocks, &params.order));
  return kiln_job_launch(job, &kernel, blocks, &params);
}

KILN_GEMM_FAMILIES(general, .tier = KILN_TIER_GENERAL, .tile = tile, .run = run);
