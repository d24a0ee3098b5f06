#include "ops/gemm/tiles.h"

#include "base/integer.h"
#include "ops/gemm/program.h"
#include "ops/layout.h"

#include <math.h>

gemm_tile_counts kiln_gemm_count_tiles(const kiln_call *call, gemm_tiling tiling) {
  gemm_tile_counts counts = {.m = call->size[tiling.swapped ? GEMM_N : GEMM_M],
                             .n = call->size[tiling.swapped ? GEMM_M : GEMM_N]};
  int64_t batches = call->size[GEMM_B], k = call->size[GEMM_K];
  counts.tiles_m = kiln_ceil_div(counts.m, tiling.rows);
  counts.tiles_n = kiln_ceil_div(counts.n, tiling.columns);
  counts.most = batches * counts.tiles_m * counts.tiles_n;
  counts.expected = (double)counts.most;
  counts.steps = (double)kiln_ceil_div(k, tiling.depth);
  if (kiln_gemm_ragged(call) == GEMM_RAGGED_K) counts.steps = fmax((double)k / (double)batches / tiling.depth + 0.5, 1);
  if (kiln_gemm_ragged(call) == GEMM_RAGGED_M) {
    int64_t groups = kiln_min(batches, counts.m); /* that have rows */
    counts.most = (counts.tiles_m + groups) * counts.tiles_n;
    counts.expected =
        fmax((double)counts.m / tiling.rows + (double)groups / 2, (double)groups) * (double)counts.tiles_n;
  }
  return counts;
}

static kiln_status list_tiles(kiln_job *job, const kiln_call *call, int tile_rows, int64_t clusters,
                              gemm_order *order) {
  const kiln_gemm_args *args = kiln_call_args(call);
  int ragged = kiln_gemm_ragged(call);
  order->list = kiln_job_scratch(job, KILN_INT32, 2, (int64_t[]){order->tiles + 1, sizeof(gemm_listed) / 4}).data;
  gemm_list_params params = {.order = *order,
                             .offsets = kiln_gemm_integers(&args->offsets),
                             .offset_dtype = args->offsets.dtype,
                             .groups = (int)call->size[GEMM_B],
                             .total = (int)call->size[ragged == GEMM_RAGGED_M ? GEMM_M : GEMM_K],
                             .tile_rows = tile_rows,
                             .clusters = (int)clusters};
  kiln_program program;
  KILN_TRY(kiln_program_build(&program, args));
  for (int slot = 0; slot < program.store_count; slot++) {
    const kiln_tensor *out = program.stores[slot];
    int size = kiln_dtype_size(out->dtype), vector = 16 / size;
    params.results[slot] = (gemm_result){kiln_gemm_matrix(out), size, kiln_widest_vector(out, vector) == vector};
  }
  kiln_kernel_spec kernel = {.file = "ops/gemm/list.cu",
                             .entry = "gemm_list",
                             .threads = WARPGROUP,
                             .starts_early = true,
                             .defines = {{"RAGGED", ragged}}};
  int64_t blocks = ragged == GEMM_RAGGED_M ? kiln_max(params.groups + 1, call->target->sm_count) : params.groups;
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, blocks), &params);
}

kiln_status kiln_gemm_order_tiles(kiln_job *job, const kiln_call *call, gemm_tiling tiling, int64_t clusters,
                                  gemm_order *order) {
  gemm_tile_counts counts = kiln_gemm_count_tiles(call, tiling);
  if (counts.most > GEMM_MAX_TILES) return KILN_FAIL(KILN_UNSUPPORTED, "the result has too many tiles");
  /* The tiles in flight make about a square, which is the shape that needs the fewest rows and columns in L2. */
  *order = (gemm_order){.m = (int)counts.m,
                        .n = (int)counts.n,
                        .k = (int)call->size[GEMM_K],
                        .steps = (int)kiln_ceil_div(call->size[GEMM_K], tiling.depth),
                        .tiles_m = (int)counts.tiles_m,
                        .tiles_n = (int)counts.tiles_n,
                        .tiles = (int)counts.most,
                        .band = (int)kiln_min(counts.tiles_m, 2048 / tiling.rows)};
  if (kiln_gemm_counted(call, tiling.swapped)) order->rows = call->packing.count;
  return kiln_gemm_ragged(call) ? list_tiles(job, call, tiling.rows, clusters, order) : KILN_OK;
}

gemm_gather kiln_gemm_gather(const kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_tensor a = kiln_gemm_ragged(call) == GEMM_RAGGED_K ? kiln_tensor_transpose(args->a, 1, 2) : args->a;
  int size = kiln_dtype_size(a.dtype);
  return (gemm_gather){a.data, a.shape[1] > 1 ? (int)(a.strides[1] * size) : 0, (int)a.shape[1], (int)a.shape[2],
                       kiln_gemm_integers(&args->indices)};
}
