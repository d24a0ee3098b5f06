/* ptx/wgmma.cuh. Each warp works out its own 16 rows when it issues a product. The product then owns its operands and
 * its sums until a wait covers it, and whatever touches them sooner is a fault. */
#include "ptx/wgmma.cuh"
#include "machine/product.h"

#include <string.h>

/* DEPTH and PER_CHUNK are those of halves. */
enum { DEPTH = 16, PER_CHUNK = CHUNK / 2 };

/* One lane's arguments. */
typedef struct {
  int n, a_dtype, b_dtype;
  float *sums;
  const u32 *words; /* NULL when `a` is in shared memory */
  gpu_operand a, b;
  bool keep;
} request;

/* ---- Operands in shared memory ---- */

static int swizzle_of(gpu_operand operand) { return 256 >> (operand.descriptor >> 62); }

/* An operand has two chunks for each row or column. Untransposed, chunk i holds half i % 2 of the depth of number
 * i / 2. Transposed, it holds depth i % 16 of the eight from 8 * (i / 16) on. This gives each chunk's offset. */
static void locate_chunks(gpu_operand operand, int *offsets) {
  int start = (int)(operand.descriptor & 0x3FFF) * CHUNK - SHARED_BASE;
  int leading = (int)(operand.descriptor >> 16 & 0x3FFF) * CHUNK;
  int stride = (int)(operand.descriptor >> 32 & 0x3FFF) * CHUNK;
  int width = swizzle_of(operand);
  if (operand.count && !(operand.descriptor >> 62)) fault("a wgmma descriptor with no swizzle is not simulated");
  if (operand.descriptor & 0x3FFFC000C000C000) fault("a wgmma descriptor has a base offset or reserved bits set");
  for (int i = 0; i < 2 * operand.count; i++) {
    int mn = operand.first + (operand.transposed ? i / DEPTH * PER_CHUNK : i / 2);
    int k = operand.transposed ? i % DEPTH : i % 2 * PER_CHUNK, offset = start;
    if (operand.transposed)
      offset += (2 * mn >> __builtin_ctz(width)) * leading + (2 * mn & (width - 1)) + k / 8 * stride + k % 8 * width;
    else
      offset += mn / 8 * stride + mn % 8 * width + 2 * k;
    offsets[i] = swizzled(offset, width);
  }
}

static void read_operand(gpu_operand operand, int dtype, operand_line *values) {
  gpu_block *block = gpu.thread->block;
  int offsets[2 * MAX_N];
  locate_chunks(operand, offsets);
  for (int i = 0; i < 2 * operand.count; i++) {
    if (offsets[i] < 0 || offsets[i] + CHUNK > gpu.launch->shared_bytes)
      fault("wgmma out of bounds of shared memory: offset %d of %d", offsets[i], gpu.launch->shared_bytes);
    async_read_begin(block, offsets[i], CHUNK, "wgmma");
    int stored_with = block->chunks[offsets[i] / CHUNK].swizzle;
    if (stored_with && stored_with != swizzle_of(operand))
      fault("wrong swizzle: wgmma reads with %d bytes what TMA loaded with %d", swizzle_of(operand), stored_with);
    float across[PER_CHUNK], *to = operand.transposed ? across : &values[i / 2][i % 2 ? per_chunk(dtype) : 0];
    decode_chunk(dtype, block->shared + offsets[i], to);
    for (int j = 0; j < PER_CHUNK && operand.transposed; j++) values[i / DEPTH * PER_CHUNK + j][i % DEPTH] = across[j];
  }
}

static void release_operand(gpu_operand operand) {
  int offsets[2 * MAX_N];
  locate_chunks(operand, offsets);
  for (int i = 0; i < 2 * operand.count; i++) async_read_end(gpu.thread->block, offsets[i], CHUNK);
}

/* ---- Issuing ---- */

/* Ranges that a chain of products shares, or that adjoin, become one, since every access is compared with each. */
static void hold(const void *registers, size_t bytes, bool sums) {
  gpu_warp *warp = gpu.thread->warp;
  size_t begin = (uintptr_t)registers - (uintptr_t)gpu.thread->stack;
  if (begin >= STACK_BYTES) fault("a wgmma's registers are not a local array");
  gpu_registers added = {begin, begin + bytes, gpu.thread->product_groups, sums};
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
  if (mine->n < 8 || mine->n > MAX_N || mine->n % 8)
    fault("a wgmma's width is %d, not a multiple of 8 to 256", mine->n);
  if (gpu.thread->index / WARPGROUP >= gpu.launch->threads / WARPGROUP) fault("wgmma needs a whole warpgroup");
  if (!warp->fenced) fault("the first wgmma has no wgmma_fence() before it");
  if (warp->product_count == MAX_PRODUCTS) fault("more than %d wgmmas are issued with no wait", MAX_PRODUCTS);
  for (int lane = 0; lane < WARP; lane++) {
    const request *other = brought[lane];
    if (other->a.descriptor != mine->a.descriptor || other->b.descriptor != mine->b.descriptor || other->n != mine->n ||
        other->keep != mine->keep || !other->words != !mine->words)
      fault("the lanes of a warp give wgmma different arguments");
    if (other->words) decode_registers(mine->a_dtype, other->words, lane, true, a);
    sums[lane] = other->sums;
    if (!mine->keep) memset(other->sums, 0, mine->n / 2 * sizeof(float));
  }
  if (mine->words) hold(mine->words, 4 * sizeof(u32), false);
  read_operand(mine->a, mine->a_dtype, a);
  read_operand(mine->b, mine->b_dtype, b);
  hold(mine->sums, mine->n / 2 * sizeof(float), true);
  multiply_slab(sums, mine->n, 2 * per_chunk(mine->a_dtype), a, b);
  warp->products[warp->product_count++] = (gpu_product){mine->a, mine->b, gpu.thread->product_groups};
  warp->products_issued++;
}

static void meet_to_issue(request mine) { warp_meet("the whole warp at a wgmma", &mine, issue); }

static gpu_operand own_rows(u64 a, bool transposed) {
  return (gpu_operand){a, transposed, gpu.thread->index % WARPGROUP / WARP * SLAB_ROWS, SLAB_ROWS};
}

static void expect_half(int dtype) {
  if (dtype != F16 && dtype != BF16) fault("a wgmma's dtype is neither F16 nor BF16");
}

void wgmma_shared(int n, int dtype, float *sums, u64 a, bool a_transposed, u64 b, bool b_transposed, bool keep) {
  expect_half(dtype);
  meet_to_issue((request){n, dtype, dtype, sums, NULL, own_rows(a, a_transposed), {b, b_transposed, 0, n}, keep});
}

void wgmma_registers(int n, int dtype, float *sums, const u32 *a, u64 b, bool b_transposed, bool keep) {
  expect_half(dtype);
  meet_to_issue((request){n, dtype, dtype, sums, a, {0}, {b, b_transposed, 0, n}, keep});
}

void wgmma_fp8(int n, int a_dtype, int b_dtype, float *sums, u64 a, u64 b, bool keep) {
  if (per_chunk(a_dtype) != CHUNK || per_chunk(b_dtype) != CHUNK) fault("a wgmma's dtype is neither E4M3 nor E5M2");
  meet_to_issue((request){n, a_dtype, b_dtype, sums, NULL, own_rows(a, false), {b, false, 0, n}, keep});
}

void wgmma_tf32(int n, float *sums, u64 a, u64 b, bool keep) {
  meet_to_issue((request){n, F32, F32, sums, NULL, own_rows(a, false), {b, false, 0, n}, keep});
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
      release_operand(product->a);
      release_operand(product->b);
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
