/* Lists the tiles of a ragged GEMM, so that its kernel need not search the offsets, and clears the rows that lie
 * outside every group. A block takes a group, and finds its place in the list by going through all the offsets.
 *
 * Each offset counts as at least the one before it and at most the total, so groups never overlap or overrun. */
#include "ops/gemm/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

DEVICE int lane_index(void) { return thread_index() % WARP; }

DEVICE int offset_at(const gemm_list_params *p, int index) {
  i64 offset = load_integer(p->offsets.data, p->offset_dtype, min_int(index, p->groups) * p->offsets.step);
  return offset < 0 ? 0 : (int)min_i64(offset, p->total);
}

typedef struct {
  int begin, end;
} span;

/* The span of group `first + lane`. `reached` is where group `first` begins, and moves on by a warp of groups. */
DEVICE span next_spans(const gemm_list_params *p, int first, int *reached) {
  int own = offset_at(p, first + lane_index() + 1), begin = *reached, most = own;
  UNROLL for (int lanes = 1; lanes < WARP; lanes *= 2) {
    int other = shuffle_xor_int(most, lanes);
    if (lane_index() & lanes) begin = max_int(begin, other);
    most = max_int(most, other);
  }
  *reached = max_int(*reached, most);
  span found = {begin, max_int(begin, own)};
  return found;
}

DEVICE int row_tiles(const gemm_list_params *p, span group) {
  return (group.end - group.begin + p->tile_rows - 1) / p->tile_rows;
}

/* A group's span, and the rows of tiles in the groups before it. The one after the last group is empty. */
DEVICE span find_group(const gemm_list_params *p, int group, int *rows_before) {
  int reached = offset_at(p, 0), rows = 0;
  span own = {0, 0};
  for (int first = 0; first <= group; first += WARP) {
    span each = next_spans(p, first, &reached);
    if (first + lane_index() < group) rows += row_tiles(p, each);
    if (first + lane_index() == group) own = each;
  }
  *rows_before = warp_total(rows);
  span found = {warp_total(own.begin), warp_total(own.end)};
  return found;
}

/* How many groups are longer than this one, or as long and earlier. */
DEVICE int rank_by_length(const gemm_list_params *p, int group, int length) {
  int reached = offset_at(p, 0), ahead = 0;
  for (int first = 0; first < p->groups; first += WARP) {
    span each = next_spans(p, first, &reached);
    ahead += each.end - each.begin + (first + lane_index() < group) > length;
  }
  return warp_total(ahead);
}

/* Clusters take tiles in turn. Every other whole round goes backwards, lest the same ones always get the longer. */
DEVICE int to_and_fro(const gemm_list_params *p, int tile) {
  int round = tile / p->clusters, first = round * p->clusters;
  return round % 2 && first + p->clusters <= p->order.tiles ? first + p->clusters - 1 - (tile - first) : tile;
}

DEVICE void list_group(const gemm_list_params *p, int group) {
  int rows_before;
  span own = find_group(p, group, &rows_before);
  int count = p->order.tiles_n * (RAGGED == GEMM_RAGGED_M ? row_tiles(p, own) : p->order.tiles_m);
  int first =
      RAGGED == GEMM_RAGGED_M ? rows_before * p->order.tiles_n : rank_by_length(p, group, own.end - own.begin) * count;
  for (int index = thread_index(); index < count; index += THREADS) {
    gemm_listed tile = {group, own.begin, own.end, index};
    p->order.list[RAGGED == GEMM_RAGGED_M ? first + index : to_and_fro(p, first + index)] = tile;
  }
}

/* A warp takes a row. */
DEVICE void clear_rows(const gemm_result *result, int columns, i64 begin, i64 end) {
  const u32 zeros[4] = {0};
  int warps = THREADS / WARP, width = result->vectors ? 16 / result->size : 1;
  for (i64 row = begin + (i64)block_index() * warps + thread_index() / WARP; row < end;
       row += (i64)block_count() * warps) {
    for (int column = lane_index() * width; column < columns; column += WARP * width) {
      char *to =
          (char *)result->matrix.data + (row * result->matrix.row + column * result->matrix.column) * result->size;
      if (result->vectors)
        store_words(to, zeros, 4);
      else
        store_float(to, result->size == 4 ? F32 : F16, 0, 0);
    }
  }
}

KERNEL(gemm_list, gemm_list_params) {
  await_previous_kernel();
  for (int group = block_index(); group < params.groups; group += block_count()) list_group(&params, group);
  if (RAGGED != GEMM_RAGGED_M) return;

  int rows, end = find_group(&params, params.groups, &rows).end;
  if (block_index() == 0 && thread_index() == 0)
    params.order.list[params.order.tiles].index = rows * params.order.tiles_n;
  UNROLL for (int slot = 0; slot < GEMM_MAX_STORES; slot++) {
    if (!params.results[slot].size) continue;
    clear_rows(&params.results[slot], params.order.n, 0, offset_at(&params, 0));
    clear_rows(&params.results[slot], params.order.n, end, params.total);
  }
}
