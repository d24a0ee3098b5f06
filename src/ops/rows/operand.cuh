/* Reaching the operands of a kernel along rows. The kernel is told about them in sets of bits, by operand:
 *
 *     DTYPES         each one's dtype, or ABSENT
 *     ROW_INPUTS     inputs with the shape [..., N]
 *     ROW_VALUES     float32 inputs with the shape [...] that are staged along with their rows
 *     COLUMN_INPUTS  inputs with the shape [N]
 *     COLUMN_SUMS    outputs with that shape; the kernel is given rows of partial sums in their place
 *     SUM_DTYPES     the dtypes of those outputs themselves, in order
 *     SCATTERED      those whose pieces are not aligned vectors, and so move an element at a time
 *     SHIFTED        those column inputs among them that are dense, and so are cut out of the aligned vectors around
 * them UNEVEN         those whose rows have no one pitch */
#ifndef KILN_OPS_ROWS_OPERAND_CUH
#define KILN_OPS_ROWS_OPERAND_CUH

#include "ops/rows/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/element.cuh"

#define IN_SET(set, operand) ((set) >> (operand)&1)
#define DTYPE_IN(dtypes, place) ((dtypes) >> DTYPE_BITS * (place) & ((1 << DTYPE_BITS) - 1))
#define DTYPE_OF(operand) DTYPE_IN(DTYPES, operand)
#define PRESENT(operand) (DTYPE_OF(operand) != ABSENT)

/* How many operands a set has, and how many of them come before this one. */
#define NIBBLE_SIZE(set) (int)(0x4332322132212110 >> 4 * ((set)&15) & 15)
#define SET_SIZE(set) (NIBBLE_SIZE(set) + NIBBLE_SIZE((set) >> 4) + NIBBLE_SIZE((set) >> 8))
#define PLACE_IN(set, operand) SET_SIZE((set) & ((1 << (operand)) - 1))

#define FOR_OPERANDS(operand, set) UNROLL for (int operand = 0; (set) >> operand; operand++) if (IN_SET(set, operand))

/* Up to VECTOR neighbouring elements, packed as they are in memory. */
typedef struct {
  u32 words[VECTOR];
} piece;

DEVICE i64 step_of(const row_params *p, int operand) {
  return IN_SET(SCATTERED & ~SHIFTED, operand) ? p->operands[operand].step : 1;
}

DEVICE char *address_of(const row_params *p, int operand, i64 row, i64 column) {
  i64 start = IN_SET(COLUMN_INPUTS, operand) ? 0 : row * p->operands[operand].pitch;
#if UNEVEN
  if (IN_SET(UNEVEN, operand)) start = strided_offset(&p->starts[operand], row);
#endif
  return (char *)p->operands[operand].data + (start + column * step_of(p, operand)) * SIZE_OF(DTYPE_OF(operand));
}

/* One element. An operand with the shape [...] has only column 0. */
DEVICE float get_element(const row_params *p, int operand, i64 row, i64 column) {
  return load_float(address_of(p, operand, row, column), DTYPE_OF(operand), 0);
}

DEVICE void put_element(const row_params *p, int operand, i64 row, i64 column, float value) {
  if (PRESENT(operand)) store_float(address_of(p, operand, row, column), DTYPE_OF(operand), 0, value);
}

/* A piece has a `length` of VECTOR or 1. Loops over it have constant bounds: the compiler does not always unroll one
 * whose bound it learns late, and then the thread's pieces all end up in memory. */
#define FOR_LENGTH(i, length) UNROLL for (int i = 0; i < VECTOR; i++) if (i < (length))

DEVICE void load_vector(u32 *words, int operand, const void *from, int count) {
  if (!IN_SET(COLUMN_INPUTS, operand)) {
    load_words(words, from, count);
  } else {
    load_constant_words(words, from, min_int(count, 4));
    if (count == 8) load_constant_words(words + 4, (const u32 *)from + 4, 4);
  }
}

DEVICE piece load_vector_piece(int operand, const void *from) {
  piece loaded = {{0}};
  if (DTYPE_OF(operand) == F32)
    load_vector(loaded.words, operand, from, VECTOR);
  else
    load_vector(loaded.words, operand, from, VECTOR / 2);
  return loaded;
}

/* The piece that is `distance` whole pieces after `first`. It reads up to one more. Registers cannot be indexed, so it
 * shifts by a bit of the misalignment at a time. */
DEVICE piece load_shifted_piece(int operand, const char *first, int distance) {
  int count = VECTOR * SIZE_OF(DTYPE_OF(operand)) / 4, extra = min_int(count, 4);
  int shift = (int)((u64)first % (u64)(4 * extra));
  const char *from = first - shift + 4LL * count * distance;
  u32 words[VECTOR + 4] = {0};
  load_vector(words, operand, from, count);
  load_constant_words(words + count, from + 4LL * count, extra);
  UNROLL for (int by = 2; by >= 1; by--) {
    UNROLL for (int i = 0; i < VECTOR + 2; i++) words[i] = by < extra && (shift & 4 * by) ? words[i + by] : words[i];
  }
  piece loaded = {{0}};
  UNROLL for (int i = 0; i < VECTOR; i++) {
    u64 pair = (u64)words[i + 1] << 32 | words[i];
    loaded.words[i] = DTYPE_OF(operand) == F32 ? words[i] : (u32)(pair >> (shift & 2) * 8);
  }
  return loaded;
}

DEVICE piece load_piece(const row_params *p, int operand, const char *from, int length) {
  if (length > 1 && !IN_SET(SCATTERED, operand)) return load_vector_piece(operand, from);
  piece loaded = {{0}};
  FOR_LENGTH(i, length) {
    if (DTYPE_OF(operand) == F32)
      loaded.words[i] = ((const u32 *)from)[i * step_of(p, operand)];
    else
      loaded.words[i / 2] |= (u32)((const u16 *)from)[i * step_of(p, operand)] << i % 2 * 16;
  }
  return loaded;
}

DEVICE void unpack_piece(float *values, int operand, piece packed, int length) {
  int dtype = DTYPE_OF(operand);
  FOR_LENGTH(i, length) {
    values[i] = dtype == F32 ? float_from_bits(packed.words[i]) : unpack(dtype, packed.words[i / 2], i % 2);
  }
}

DEVICE void store_vector(void *to, int dtype, const float *values) {
  if (dtype == F32) store_floats(to, F32, 0, values, VECTOR);
  if (dtype == F16) store_floats(to, F16, 0, values, VECTOR);
  if (dtype == BF16) store_floats(to, BF16, 0, values, VECTOR);
}

DEVICE void store_piece(const row_params *p, int operand, char *to, const float *values, int length) {
  if (length > 1 && !IN_SET(SCATTERED, operand))
    store_vector(to, DTYPE_OF(operand), values);
  else
    FOR_LENGTH(i, length) store_float(to, DTYPE_OF(operand), i * step_of(p, operand), values[i]);
}

#endif
