/* Conversions and approximate functions. The exact ones, such as erff() and fmaxf(), are those of math.h. */
#ifndef KILN_PTX_MATH_CUH
#define KILN_PTX_MATH_CUH

#include "ptx/thread.cuh"

DEVICE float float_from_bits(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 bits_from_float(float value) { return __float_as_uint(value); }
DEVICE u32 count_ones(u32 bits) { return (u32)__popc(bits); }

DEVICE float float_from_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/* Two values rounded to nearest, with `low` in the lower half of the word. */
DEVICE u32 pack_f16(float low, float high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 pack_bf16(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
}
#else
DEVICE u32 round_to_bf16(float value) {
  u32 bits = bits_from_float(value);
  return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

DEVICE u32 pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }
#endif

#if __CUDA_ARCH__ >= 890
/* The same for E4M3 or E5M2, in two bytes, and saturating. element.cuh has it for older GPUs. */
DEVICE u16 pack_fp8(int dtype, float low, float high) {
  u16 pair;
  if (dtype == E4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    return pair;
  }
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  float infinite = __uint_as_float(0x7F800000); /* its code follows that of the largest number */
  return (u16)(pair + (fabsf(low) == infinite ? 1 : 0) + (fabsf(high) == infinite ? 256 : 0));
}
#endif

/* Each is one instruction, good to about 22 bits, and flushes subnormals to zero. */
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#endif
