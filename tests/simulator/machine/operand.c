/* The operands that matrix instructions find in shared memory by a descriptor. wgmma and tcgen05 lay them out alike. */
#include "machine/product.h"

/* An operand has two chunks for each row or column. Untransposed, chunk i holds half i % 2 of the depth of number
 * i / 2. Transposed, it holds one depth of several neighbours, and the depth changes first. This gives each chunk's
 * offset. */
static void locate_chunks(gpu_operand operand, int *offsets) {
  int start = (int)(operand.descriptor & 0x3FFF) * CHUNK - SHARED_BASE;
  int leading = (int)(operand.descriptor >> 16 & 0x3FFF) * CHUNK;
  int stride = (int)(operand.descriptor >> 32 & 0x3FFF) * CHUNK;
  int width = operand.swizzle, depth = 2 * per_chunk(operand.dtype);
  for (int i = 0; i < 2 * operand.count; i++) {
    int offset = start;
    if (operand.transposed) {
      int across = operand.first * 2 * CHUNK / depth + i / depth * CHUNK, k = i % depth; /* in bytes, and in values */
      offset += across / width * leading + across % width + k / 8 * stride + k % 8 * width;
    } else {
      int row = operand.first + i / 2;
      offset += row / 8 * stride + row % 8 * width + i % 2 * CHUNK;
    }
    offsets[i] = swizzled(offset, width);
  }
}

void operand_read(gpu_block *block, gpu_operand operand, operand_line *values, const char *what) {
  int offsets[2 * MAX_N], per = per_chunk(operand.dtype), depth = 2 * per;
  locate_chunks(operand, offsets);
  for (int i = 0; i < 2 * operand.count; i++) {
    if (offsets[i] < 0 || offsets[i] + CHUNK > gpu.launch->shared_bytes)
      fault("%s out of bounds of shared memory: offset %d of %d", what, offsets[i], gpu.launch->shared_bytes);
    async_read_begin(block, offsets[i], CHUNK, what);
    int stored_with = block->chunks[offsets[i] / CHUNK].swizzle;
    if (stored_with && stored_with != operand.swizzle)
      fault("wrong swizzle: %s reads with %d bytes what TMA loaded with %d", what, operand.swizzle, stored_with);
    float across[CHUNK], *to = operand.transposed ? across : &values[i / 2][i % 2 ? per : 0];
    decode_chunk(operand.dtype, block->shared + offsets[i], to);
    for (int j = 0; j < per && operand.transposed; j++) values[i / depth * per + j][i % depth] = across[j];
  }
}

void operand_release(gpu_block *block, gpu_operand operand) {
  int offsets[2 * MAX_N];
  locate_chunks(operand, offsets);
  for (int i = 0; i < 2 * operand.count; i++) async_read_end(block, offsets[i], CHUNK);
}
