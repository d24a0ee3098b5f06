/* ptx/wgmma.cuh. Each warp works out its own 16 rows when it issues a product. The product then owns its operands and
 * its sums until a wait covers it, and whatever touches them sooner is a fault. */
#include "ptx/wgmma.cuh"
#include "machine/product.h"

#include <string.h>

/* One lane's arguments. */
typedef struct {
  float *sums;
  const u32 *words; /* NULL when `a` is in shared memory */
  gpu_operand a, b;
  bool keep;
} request;

/* ---- Issuing ---- */

/* Ranges that a chain of products shares, or that adjoin, become one, since every access is compared with each. */
static void hold(const void *registers, size_t bytes, bool sums) {
  gpu_warp *warp = gpu.thread->warp;
  size_t begin = (uintptr_t)registers - (uintptr_t)gpu.thread->stack;
  if (begin >= STACK_BYTES) fault("a wgmma's registers are not a local array");
  gpu_registers added = {begin, begin + bytes, gpu.thread->product_groups, sums, false};
  for (gpu_registers *held = warp->held; held < warp->held + warp->held_count; held++) {
    if (held->sums != sums) continue;
    if (held->begin == added.begin && held->end == added.end) {
      held->group = added.group;
      return;
    }
    if (held->group == added.group && held->begin <= added.begin && added.begin <= held->end) {
      if (added.end > held->end) held->end = added.end;
      return;
    }
  }
  warp->held[warp->held_count++] = added;
}

static void issue(void *const *brought) {
  static operand_line a[SLAB_ROWS], b[MAX_N];
  float *sums[WARP];
  gpu_warp *warp = gpu.thread->warp;
  const request *mine = brought[gpu.thread->index % WARP];
  int n = mine->b.count;
  if (n < 8 || n > MAX_N || n % 8) fault("a wgmma's width is %d, not a multiple of 8 to 256", n);
  if (gpu.thread->index / WARPGROUP >= gpu.launch->threads / WARPGROUP) fault("wgmma needs a whole warpgroup");
  if (!warp->fenced) fault("the first wgmma has no wgmma_fence() before it");
  if (warp->product_count == MAX_PRODUCTS) fault("more than %d wgmmas are issued with no wait", MAX_PRODUCTS);
  for (int lane = 0; lane < WARP; lane++) {
    const request *other = brought[lane];
    if (other->a.descriptor != mine->a.descriptor || other->b.descriptor != mine->b.descriptor || other->b.count != n ||
        other->keep != mine->keep || !other->words != !mine->words)
      fault("the lanes of a warp give wgmma different arguments");
    if (other->words) decode_registers(mine->a.dtype, other->words, lane, true, a);
    sums[lane] = other->sums;
    if (!mine->keep) memset(other->sums, 0, n / 2 * sizeof(float));
  }
  if (mine->words) hold(mine->words, 4 * sizeof(u32), false);
  operand_read(gpu.thread->block, mine->a, a, "wgmma");
  operand_read(gpu.thread->block, mine->b, b, "wgmma");
  hold(mine->sums, n / 2 * sizeof(float), true);
  multiply_slab(sums, n, 2 * per_chunk(mine->a.dtype), a, b);
  warp->products[warp->product_count++] = (gpu_product){mine->a, mine->b, gpu.thread->product_groups};
  warp->products_issued++;
}

static void meet_to_issue(request mine) { warp_meet("the whole warp at a wgmma", &mine, issue); }

static gpu_operand described(u64 descriptor, int dtype, bool transposed, int count) {
  if (!(descriptor >> 62)) fault("a wgmma descriptor with no swizzle is not simulated");
  if (descriptor & 0x3FFFC000C000C000) fault("a wgmma descriptor has a base offset or reserved bits set");
  return (gpu_operand){descriptor, 256 >> (descriptor >> 62), dtype, transposed, 0, count};
}

static gpu_operand own_rows(u64 a, int dtype, bool transposed) {
  gpu_operand rows = described(a, dtype, transposed, SLAB_ROWS);
  rows.first = gpu.thread->index % WARPGROUP / WARP * SLAB_ROWS;
  return rows;
}

static void expect_half(int dtype) {
  if (dtype != F16 && dtype != BF16) fault("a wgmma's dtype is neither F16 nor BF16");
}

void wgmma_shared(int n, int dtype, float *sums, u64 a, bool a_transposed, u64 b, bool b_transposed, bool keep) {
  expect_half(dtype);
  meet_to_issue((request){sums, NULL, own_rows(a, dtype, a_transposed), described(b, dtype, b_transposed, n), keep});
}

void wgmma_registers(int n, int dtype, float *sums, const u32 *a, u64 b, bool b_transposed, bool keep) {
  expect_half(dtype);
  meet_to_issue((request){sums, a, {.dtype = dtype}, described(b, dtype, b_transposed, n), keep});
}

void wgmma_fp8(int n, int a_dtype, int b_dtype, float *sums, u64 a, u64 b, bool keep) {
  if (per_chunk(a_dtype) != CHUNK || per_chunk(b_dtype) != CHUNK) fault("a wgmma's dtype is neither E4M3 nor E5M2");
  meet_to_issue((request){sums, NULL, own_rows(a, a_dtype, false), described(b, b_dtype, false, n), keep});
}

void wgmma_tf32(int n, float *sums, u64 a, u64 b, bool keep) {
  meet_to_issue((request){sums, NULL, own_rows(a, F32, false), described(b, F32, false, n), keep});
}

/* ---- Ordering ---- */

void wgmma_fence(void) { gpu.thread->warp->fenced = true; }
void wgmma_commit(void) { gpu.thread->product_groups++; }

static void retire(void *const *brought) {
  gpu_warp *warp = gpu.thread->warp;
  int finished = gpu.thread->product_groups - *(int *)brought[0], products = 0, held = 0;
  if (gpu.thread->block->cluster->late_waits) linger();
  for (const gpu_product *product = warp->products; product < warp->products + warp->product_count; product++) {
    if (product->group >= finished) {
      warp->products[products++] = *product;
    } else {
      operand_release(gpu.thread->block, product->a);
      operand_release(gpu.thread->block, product->b);
    }
  }
  for (int i = 0; i < warp->held_count; i++)
    if (warp->held[i].group >= finished) warp->held[held++] = warp->held[i];
  warp->product_count = products, warp->held_count = held;
}

void wgmma_wait(int pending) { warp_meet("the whole warp at wgmma_wait()", &pending, retire); }

/* These only restrain the GPU's compiler. */
void wgmma_pin(float *sums, int count) { (void)sums, (void)count; }
void wgmma_pin_words(u32 *words, int count) { (void)words, (void)count; }
