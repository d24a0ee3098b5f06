#include "machine/product.h"
#include "ptx/math.cuh"

int per_chunk(int dtype) { return dtype == F32 ? CHUNK / 4 : dtype == E4M3 || dtype == E5M2 ? CHUNK : CHUNK / 2; }

static float float_from_e4m3(u8 bits) {
  int exponent = bits >> 3 & 15, fraction = bits & 7;
  float magnitude = (bits & 0x7F) == 0x7F ? NAN
                    : exponent            ? (float)((8 + fraction) << exponent) / 1024
                                          : (float)fraction / 512;
  return bits >> 7 ? -magnitude : magnitude;
}

void decode_chunk(int dtype, const void *chunk, float *values) {
  typedef u16 halves __attribute__((vector_size(CHUNK), aligned(2)));
  typedef u32 words __attribute__((vector_size(2 * CHUNK), aligned(4)));
  static float from_f16[1 << 16];
  if (dtype == BF16) {
    *(words *)values = __builtin_convertvector(*(const halves *)chunk, words) << 16;
    return;
  }
  if (dtype == F32) {
    for (int i = 0; i < CHUNK / 4; i++) values[i] = float_from_bits(((const u32 *)chunk)[i] & ~0x1FFFU);
    return;
  }
  if (from_f16[1] == 0)
    for (int i = 0; i < 1 << 16; i++) from_f16[i] = float_from_f16((u16)i);
  const u8 *bytes = chunk;
  const u16 *bits = chunk;
  for (int i = 0; i < per_chunk(dtype); i++)
    values[i] = dtype == E4M3 ? float_from_e4m3(bytes[i]) : from_f16[dtype == E5M2 ? bytes[i] << 8 : bits[i]];
}

void decode_registers(int dtype, const u32 *words, int lane, bool is_a, operand_line *lines) {
  float own[CHUNK];
  int per_word = per_chunk(dtype) / 4;
  decode_chunk(dtype, words, own);
  for (int word = 0; word < 4; word++) {
    int eight = is_a ? word % 2 : word / 2, half = is_a ? word / 2 : word % 2;
    int line = 8 * eight + lane / 4, k = (4 * half + lane % 4) * per_word;
    for (int i = 0; i < per_word; i++) lines[line][k + i] = own[word * per_word + i];
  }
}

typedef float eight_rows __attribute__((vector_size(32)));

#ifdef __x86_64__
__attribute__((target_clones("fma", "default")))
#endif
void multiply_slab(float *const *sums, int n, int depth, operand_line *a, operand_line *b) {
  eight_rows columns[MAX_DEPTH][2];
  for (int k = 0; k < depth; k++)
    for (int row = 0; row < SLAB_ROWS; row++) columns[k][row / 8][row % 8] = a[row][k];
  for (int j = 0; j < n; j += 2) {
    eight_rows top_even = {0}, top_odd = {0}, bottom_even = {0}, bottom_odd = {0};
    for (int k = 0; k < depth; k++) {
      top_even += columns[k][0] * b[j][k], top_odd += columns[k][0] * b[j + 1][k];
      bottom_even += columns[k][1] * b[j][k], bottom_odd += columns[k][1] * b[j + 1][k];
    }
    for (int row = 0; row < 8; row++) {
      float *four = sums[4 * row + j / 2 % 4] + (ptrdiff_t)j / 8 * 4;
      four[0] += top_even[row], four[1] += top_odd[row], four[2] += bottom_even[row], four[3] += bottom_odd[row];
    }
  }
}
