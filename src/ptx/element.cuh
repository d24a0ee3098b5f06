/* Reading and writing elements whose dtype is a constant, one at a time or in vectors. Plain C. */
#ifndef KILN_PTX_ELEMENT_CUH
#define KILN_PTX_ELEMENT_CUH

#include "ptx/math.cuh"

#define IS_FP8(dtype) ((dtype) == E4M3 || (dtype) == E5M2)
#define SIZE_OF(dtype) \
  ((dtype) == I64 ? 8 : (dtype) == F16 || (dtype) == BF16 ? 2 : (dtype) == BOOL8 || IS_FP8(dtype) ? 1 : 4)

#define LOG2_E 1.44269504F

DEVICE float infinity(void) { return float_from_bits(0x7F800000); }
DEVICE float not_a_number(void) { return float_from_bits(0x7FFFFFFF); }

DEVICE int min_int(int a, int b) { return a < b ? a : b; }
DEVICE int max_int(int a, int b) { return a > b ? a : b; }
DEVICE i64 min_i64(i64 a, i64 b) { return a < b ? a : b; }

DEVICE u32 pack(int dtype, float low, float high) { return dtype == F16 ? pack_f16(low, high) : pack_bf16(low, high); }

/* The lower (0) or upper (1) value in a word. */
DEVICE float unpack(int dtype, u32 word, int half) {
  if (dtype == F16) return float_from_f16((u16)(word >> 16 * half));
  return float_from_bits(half ? word & 0xFFFF0000 : word << 16);
}

DEVICE float largest_fp8(int dtype) { return dtype == E4M3 ? 448.0F : 57344.0F; }

#if __CUDA_ARCH__ < 890
DEVICE u32 round_to_fp8(int dtype, float value) {
  int fraction_bits = dtype == E4M3 ? 3 : 2, bias = dtype == E4M3 ? 7 : 15, dropped = 23 - fraction_bits;
  float magnitude = fminf(fabsf(value), largest_fp8(dtype));
  u32 bits = bits_from_float(magnitude) - ((u32)(127 - bias) << 23);
  u32 normal = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  u32 subnormal = (u32)rintf(magnitude * (float)(1 << (bias - 1 + fraction_bits)));
  if (value != value) return 0x7F;
  if (dtype == E5M2 && fabsf(value) == infinity()) normal++;
  return bits_from_float(value) >> 31 << 7 | (magnitude * (float)(1 << (bias - 1)) < 1 ? subnormal : normal);
}

DEVICE u16 pack_fp8(int dtype, float low, float high) {
  return (u16)(round_to_fp8(dtype, low) | round_to_fp8(dtype, high) << 8);
}
#endif

/* The value in a word's lowest byte. E5M2 is the top of an F16, and E4M3 is a piece of one that is 256 times smaller.
 */
DEVICE float float_from_fp8(int dtype, u32 bits) {
  if (dtype == E5M2) return float_from_f16((u16)(bits << 8));
  return (bits & 0x7F) == 0x7F ? not_a_number() : 256 * float_from_f16((u16)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
}

DEVICE float load_float(const void *data, int dtype, i64 index) {
  if (IS_FP8(dtype)) return float_from_fp8(dtype, ((const u8 *)data)[index]);
  return dtype == F32 ? ((const float *)data)[index] : unpack(dtype, ((const u16 *)data)[index], 0);
}

DEVICE void store_float(void *data, int dtype, i64 index, float value) {
  if (dtype == F32)
    ((float *)data)[index] = value;
  else if (IS_FP8(dtype))
    ((u8 *)data)[index] = (u8)pack_fp8(dtype, value, 0);
  else
    ((u16 *)data)[index] = (u16)pack(dtype, value, 0);
}

DEVICE i64 load_integer(const void *data, int dtype, i64 index) {
  return dtype == I64 ? ((const i64 *)data)[index] : ((const int *)data)[index];
}

typedef struct {
  ALIGNAS(8) u32 word[2];
} words2;

typedef struct {
  ALIGNAS(16) u32 word[4];
} words4;

/* Copies 1, 2 or a multiple of 4 words between registers and memory that is aligned to as many, up to 4. */
DEVICE void load_words(u32 *words, const void *from, int count) {
  if (count == 1) words[0] = *(const u32 *)from;
  if (count == 2) {
    words2 vector = *(const words2 *)from;
    words[0] = vector.word[0], words[1] = vector.word[1];
  }
  UNROLL for (int i = 0; i < count / 4; i++) {
    words4 vector = ((const words4 *)from)[i];
    UNROLL for (int j = 0; j < 4; j++) words[4 * i + j] = vector.word[j];
  }
}

DEVICE void store_words(void *to, const u32 *words, int count) {
  if (count == 1) *(u32 *)to = words[0];
  if (count == 2) {
    words2 vector = {{words[0], words[1]}};
    *(words2 *)to = vector;
  }
  UNROLL for (int i = 0; i < count / 4; i++) {
    words4 vector = {{words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]}};
    ((words4 *)to)[i] = vector;
  }
}

/* Moves 2, 4 or 8 neighbouring elements, from `index` on, in as few accesses as their size allows. They must fill
 * whole words. */
DEVICE void load_floats(float *values, const void *data, int dtype, i64 index, int count) {
  u32 words[8];
  load_words(words, (const char *)data + index * SIZE_OF(dtype), count * SIZE_OF(dtype) / 4);
  UNROLL for (int i = 0; i < count; i++) {
    if (IS_FP8(dtype))
      values[i] = float_from_fp8(dtype, words[i / 4] >> i % 4 * 8);
    else
      values[i] = dtype == F32 ? float_from_bits(words[i]) : unpack(dtype, words[i / 2], i % 2);
  }
}

DEVICE void store_floats(void *data, int dtype, i64 index, const float *values, int count) {
  u32 words[8];
  UNROLL for (int i = 0; i < count * SIZE_OF(dtype) / 4; i++) {
    if (IS_FP8(dtype))
      words[i] = pack_fp8(dtype, values[4 * i], values[4 * i + 1]) |
                 (u32)pack_fp8(dtype, values[4 * i + 2], values[4 * i + 3]) << 16;
    else
      words[i] = dtype == F32 ? bits_from_float(values[i]) : pack(dtype, values[2 * i], values[2 * i + 1]);
  }
  store_words((char *)data + index * SIZE_OF(dtype), words, count * SIZE_OF(dtype) / 4);
}

/* The same, from `column` on in a row at `start`; or with a count of 1, one element of a row with any step. */
DEVICE void load_run(float *values, const void *data, int dtype, i64 start, i64 step, i64 column, int count) {
  if (count == 1)
    *values = load_float(data, dtype, start + column * step);
  else
    load_floats(values, data, dtype, start + column, count);
}

DEVICE void store_run(void *data, int dtype, i64 start, i64 step, i64 column, const float *values, int count) {
  if (count == 1)
    store_float(data, dtype, start + column * step, *values);
  else
    store_floats(data, dtype, start + column, values, count);
}

/* The offset, in elements, of position `index`. */
DEVICE i64 strided_offset(const strided *layout, i64 index) {
  i64 offset = 0;
  for (int axis = layout->rank - 1; axis > 0; axis--) {
    offset += index % layout->shape[axis] * layout->strides[axis];
    index /= layout->shape[axis];
  }
  return offset + index * layout->strides[0];
}

#endif
