/* Adding elements of DTYPE. */
#ifndef KILN_OPS_ADD_ELEMENT_CUH
#define KILN_OPS_ADD_ELEMENT_CUH

#include "ops/add/params.cuh"
#include "ptx/element.cuh"

/* The one or two elements in a word. */
DEVICE u32 add_words(u32 a, u32 b) {
  if (DTYPE == I32) return a + b;
  if (DTYPE == F32) return bits_from_float(float_from_bits(a) + float_from_bits(b));
  return pack(DTYPE, unpack(DTYPE, a, 0) + unpack(DTYPE, b, 0), unpack(DTYPE, a, 1) + unpack(DTYPE, b, 1));
}

DEVICE void add_element(const add_vector_params *p, i64 a, i64 b, i64 out) {
  if (SIZE_OF(DTYPE) == 4)
    ((u32 *)p->out)[out] = add_words(((const u32 *)p->a)[a], ((const u32 *)p->b)[b]);
  else
    ((u16 *)p->out)[out] = (u16)add_words(((const u16 *)p->a)[a], ((const u16 *)p->b)[b]);
}

#endif
