/* The products of ptx/tcgen05.cuh, with their descriptors read as the PTX ISA's tables say; no GPU has confirmed them.
 * A product is worked out when it is issued. It then owns its operands and its columns until a commit finishes it. */
#include "ptx/tcgen05.cuh"
#include "machine/product.h"
#include "machine/tensor_memory.h"

#include <string.h>

static const char what[] = "tcgen05_multiply()";

static int field(u64 descriptor, int low, int high) {
  return (int)(descriptor >> low & ((1ULL << (high - low + 1)) - 1));
}

/* ---- Descriptors ---- */

/* The operands' size stands for the instruction's kind: f8f6f4, f16 or tf32. */
static int dtype_of(int operand_bytes, int code) {
  static const int by_kind[5][8] = {[1] = {E4M3, E5M2}, [2] = {F16, BF16}, [4] = {[2] = F32}};
  if (operand_bytes < 1 || operand_bytes > 4 || by_kind[operand_bytes][code] == ABSENT)
    fault("a product's descriptor has format %d for operands of %d bytes", code, operand_bytes);
  return by_kind[operand_bytes][code];
}

static gpu_operand operand_of(u64 descriptor, int dtype, bool transposed, int count) {
  static const int widths[8] = {[2] = 128, [4] = 64, [6] = 32};
  int width = widths[field(descriptor, 61, 63)];
  if (field(descriptor, 46, 48) != 1) fault("an operand's descriptor does not have 1 in bits 46 to 48");
  if (field(descriptor, 14, 15) || field(descriptor, 30, 31) || field(descriptor, 49, 60))
    fault("an operand's descriptor has a base offset or reserved bits set");
  if (!width) fault("swizzle mode %d of an operand is invalid, or not simulated", field(descriptor, 61, 63));
  if (transposed && dtype == F32) fault("a transposed float32 operand needs a swizzle with atoms of 32 bytes");
  if (transposed && count % per_chunk(dtype))
    fault("a transposed float8 operand is %d wide, not a multiple of 16", count);
  if ((field(descriptor, 0, 13) * CHUNK) % (8 * width) >= width)
    fault("an operand starts inside its swizzle's pattern, and so needs a base offset");
  return (gpu_operand){descriptor, width, dtype, transposed, 0, count};
}

/* Each block of a pair has half of either operand. */
static tensor_product product_of(int blocks, int operand_bytes, u64 a, u64 b, u32 descriptor) {
  int n = field(descriptor, 17, 22) << 3, m = field(descriptor, 24, 28) << 4;
  if (field(descriptor, 0, 3) || field(descriptor, 6, 6) || field(descriptor, 13, 14) || field(descriptor, 23, 23) ||
      field(descriptor, 29, 31))
    fault("a product's descriptor is sparse or negated, or has reserved bits set");
  if (field(descriptor, 4, 5) != 1) fault("sums that are not fp32 are not simulated");
  if (m != blocks * MEMORY_LANES) fault("a product of %d rows on %d blocks is invalid, or not simulated", m, blocks);
  if (n < 8 || n > MAX_N || n % (8 * blocks))
    fault("a product's width is %d, not a multiple of %d to %d", n, 8 * blocks, MAX_N);
  int a_dtype = dtype_of(operand_bytes, field(descriptor, 7, 9));
  int b_dtype = dtype_of(operand_bytes, field(descriptor, 10, 12));
  if (operand_bytes == 2 && a_dtype != b_dtype) fault("a product mixes F16 and BF16");
  return (tensor_product){.issuer = gpu.thread,
                          .n = n,
                          .descriptor = descriptor,
                          .a = operand_of(a, a_dtype, field(descriptor, 15, 15), m / blocks),
                          .b = operand_of(b, b_dtype, field(descriptor, 16, 16), n / blocks)};
}

/* ---- Issuing ---- */

/* Products run in order only if one thread issues them, in one shape, to the same sums. */
static void check_order(const gpu_tensor_memory *memory, const tensor_product *next) {
  for (const tensor_product *open = memory->products; open < memory->products + memory->product_count; open++) {
    if (open->column >= next->column + next->n || next->column >= open->column + open->n) continue;
    if (open->issuer != next->issuer || open->column != next->column || open->descriptor != next->descriptor)
      fault("a product overlaps an unfinished one of another thread, place or shape, and so has no order with it");
  }
}

#ifdef __x86_64__
__attribute__((target_clones("fma", "default")))
#endif
static void
multiply(float (*columns)[MEMORY_LANES], int n, int depth, operand_line *a, operand_line *b) {
  typedef float lanes __attribute__((vector_size(32), aligned(4)));
  static float down[MAX_DEPTH][MEMORY_LANES];
  for (int k = 0; k < depth; k++)
    for (int lane = 0; lane < MEMORY_LANES; lane++) down[k][lane] = a[lane][k];
  for (int j = 0; j < n; j++) {
    for (int lane = 0; lane < MEMORY_LANES; lane += 32) {
      lanes first = {0}, second = {0}, third = {0}, fourth = {0}, *sums = (lanes *)&columns[j][lane];
      for (int k = 0; k < depth; k++) {
        const lanes *rows = (const lanes *)&down[k][lane];
        first += rows[0] * b[j][k], second += rows[1] * b[j][k], third += rows[2] * b[j][k],
            fourth += rows[3] * b[j][k];
      }
      sums[0] += first, sums[1] += second, sums[2] += third, sums[3] += fourth;
    }
  }
}

void tcgen05_multiply(int blocks, int operand_bytes, u32 sums, u64 a, u64 b, u32 product, bool keep) {
  static operand_line a_lines[MEMORY_LANES], b_lines[MAX_N];
  gpu_tensor_memory *own = own_tensor_memory(blocks, what);
  if (gpu.thread->block->rank % blocks) fault("the second block of a pair issues a product");
  if (sums >> 16) fault("a product's sums start at lane %u of tensor memory, not 0", sums >> 16);
  if (own->product_count == MAX_PRODUCTS) fault("more than %d products are issued with no commit", MAX_PRODUCTS);
  tensor_product issued = product_of(blocks, operand_bytes, a, b, product);
  issued.column = (int)sums, issued.number = own->products_issued++;
  check_order(own, &issued);
  own->products[own->product_count++] = issued;

  for (int half = 0; half < blocks; half++)
    operand_read(group_member(blocks, half, what), issued.b, b_lines + (ptrdiff_t)half * issued.b.count, what);
  for (int half = 0; half < blocks; half++) {
    gpu_block *block = group_member(blocks, half, what);
    tensor_claim(block, issued.column, issued.n, what);
    operand_read(block, issued.a, a_lines, what);
    gpu_tensor_memory *memory = block->tensor;
    for (int i = issued.column; i < issued.column + issued.n; i++) memory->columns[i].writers++;
    if (!keep) memset(memory->cells[issued.column], 0, issued.n * sizeof memory->cells[0]);
    multiply(memory->cells + issued.column, issued.n, 2 * per_chunk(issued.a.dtype), a_lines, b_lines);
  }
}

/* ---- Finishing ---- */

static void finish_product(const gpu_block *issuing, const tensor_product *product) {
  u64 now = tensor_clock();
  for (int half = 0; half < issuing->tensor->blocks; half++) {
    gpu_block *block = issuing->cluster->blocks[issuing->rank + half];
    operand_release(block, product->a);
    operand_release(block, product->b);
    for (int i = product->column; i < product->column + product->n; i++)
      block->tensor->columns[i].writers--, block->tensor->columns[i].written = now;
  }
}

/* A commit's `offset` is the thread that made it, and its `bytes` the number of the first product that came later. */
static void finish_commit(gpu_transfer commit) {
  gpu_tensor_memory *memory = commit.block->tensor;
  int kept = 0;
  for (const tensor_product *open = memory->products; open < memory->products + memory->product_count; open++) {
    if (open->issuer->index == commit.offset && open->number < commit.bytes)
      finish_product(commit.block, open);
    else
      memory->products[kept++] = *open;
  }
  memory->product_count = kept;
  commit.signalled->tensor->commits--;
  barrier_signal(commit.signalled, commit.barrier);
}

/* Late commits arrive in any order, and the two arrivals of a pair's at different times. */
void tcgen05_commit(int blocks, mbarrier *barrier) {
  const char *name = "tcgen05_commit()";
  gpu_block *block = gpu.thread->block;
  int issued = own_tensor_memory(blocks, name)->products_issued;
  for (int half = 0; half < blocks; half++) {
    gpu_block *member = group_member(blocks, half, name);
    if (!member->tensor) fault("%s goes to block %d, which has no tensor memory allocated", name, member->index);
    gpu_transfer commit = {finish_commit, block, gpu.thread->index, issued, barrier_in(member, barrier), member};
    member->tensor->commits++;
    if (block->cluster->late_waits)
      postpone(commit);
    else
      finish_commit(commit);
  }
}
