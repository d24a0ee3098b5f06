/* The simulator's twin of src/ptx/math.cuh. */
#ifndef KILN_PTX_MATH_CUH
#define KILN_PTX_MATH_CUH

#include "ptx/thread.cuh"

typedef union {
  float value;
  u32 bits;
} float_word;

DEVICE float float_from_bits(u32 bits) { return (float_word){.bits = bits}.value; }
DEVICE u32 bits_from_float(float value) { return (float_word){.value = value}.bits; }

SIMULATED u32 count_ones(u32 bits);
SIMULATED float float_from_f16(u16 bits);
SIMULATED u32 pack_f16(float low, float high);
SIMULATED u32 pack_bf16(float low, float high);
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 890
SIMULATED u16 pack_fp8(int dtype, float low, float high);
#endif
SIMULATED float fast_exp2(float x);
SIMULATED float fast_reciprocal(float x);

#endif
