/* Reaching the operands of a kernel along rows. The kernel is told about them in sets of bits, by operand:
 *
 *     DTYPES         each one's dtype, or ABSENT
 *     ROW_INPUTS     inputs with the shape [..., N]
 *     COLUMN_INPUTS  inputs with the shape [N]
 *     COLUMN_SUMS    outputs with that shape; the kernel is given rows of partial sums in their place
 *     SCATTERED      those whose pieces are not aligned vectors, and so move an element at a time
 *     UNEVEN         those whose rows have no one pitch */
#ifndef KILN_OPS_ROWS_OPERAND_CUH
#define KILN_OPS_ROWS_OPERAND_CUH

#include "ops/rows/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/element.cuh"

#define IN_SET(set, operand) ((set) >> (operand)&1)
#define DTYPE_OF(operand) (DTYPES >> DTYPE_BITS * (operand) & ((1 << DTYPE_BITS) - 1))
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
  return IN_SET(SCATTERED, operand) ? p->operands[operand].step : 1;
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

DEVICE piece load_piece(const row_params *p, int operand, const char *from, int length) {
  piece loaded = {{0}};
  int size = SIZE_OF(DTYPE_OF(operand)), words = length * size / 4;
  if (length == 1 || IN_SET(SCATTERED, operand)) {
    UNROLL for (int i = 0; i < length; i++) {
      if (size == 4)
        loaded.words[i] = ((const u32 *)from)[i * step_of(p, operand)];
      else
        loaded.words[i / 2] |= (u32)((const u16 *)from)[i * step_of(p, operand)] << i % 2 * 16;
    }
  } else if (IN_SET(COLUMN_INPUTS, operand)) {
    UNROLL for (int i = 0; i < words; i += 4)
        load_constant_words(loaded.words + i, (const u32 *)from + i, min_int(words, 4));
  } else {
    load_words(loaded.words, from, words);
  }
  return loaded;
}

DEVICE void unpack_piece(float *values, int operand, piece packed, int length) {
  int dtype = DTYPE_OF(operand);
  UNROLL for (int i = 0; i < length; i++) values[i] =
      dtype == F32 ? float_from_bits(packed.words[i]) : unpack(dtype, packed.words[i / 2], i % 2);
}

DEVICE void store_piece(const row_params *p, int operand, char *to, const float *values, int length) {
  if (length == 1 || IN_SET(SCATTERED, operand)) {
    UNROLL for (int i = 0; i < length; i++) store_float(to, DTYPE_OF(operand), i * step_of(p, operand), values[i]);
  } else {
    store_floats(to, DTYPE_OF(operand), 0, values, length);
  }
}

#endif
