/* ptx/math.cuh. */
#include "ptx/math.cuh"

#include <float.h>

enum { HALF_NAN = 0x7FFF, F16_INFINITY = 0x7C00 };

float float_from_f16(u16 bits) {
  u32 magnitude = bits & 0x7FFF;
  float value = (float)magnitude * 0x1p-24F;
  if (magnitude >= 0x400) value = float_from_bits((magnitude << 13) + ((127 - 15) << 23));
  if (magnitude >= F16_INFINITY) value = magnitude == F16_INFINITY ? INFINITY : NAN;
  return bits >> 15 ? -value : value;
}

/* Drops the lowest `count` bits, to nearest with ties to even. */
static u32 round_off(u32 bits, int count) { return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count; }

static u32 round_to_f16(float value) {
  u32 sign = bits_from_float(value) >> 31 << 15;
  float magnitude = fabsf(value);
  if (isnan(value)) return HALF_NAN;
  if (magnitude >= 0x1p16F) return sign | F16_INFINITY;
  if (magnitude < 0x1p-14F) return sign | (u32)rintf(magnitude * 0x1p24F);
  return sign | round_off(bits_from_float(magnitude) - ((127 - 15) << 23), 13);
}

static u32 round_to_bf16(float value) { return isnan(value) ? HALF_NAN : round_off(bits_from_float(value), 16); }

u32 count_ones(u32 bits) { return (u32)__builtin_popcount(bits); }

u32 pack_f16(float low, float high) { return round_to_f16(low) | round_to_f16(high) << 16; }
u32 pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }

static u32 round_to_fp8(int dtype, float value) {
  int fraction_bits = dtype == E4M3 ? 3 : 2, bias = dtype == E4M3 ? 7 : 15;
  u32 sign = bits_from_float(value) >> 31 << 7;
  float magnitude = fminf(fabsf(value), dtype == E4M3 ? 448 : 57344);
  if (isnan(value)) return 0x7F;
  if (isinf(value) && dtype == E5M2) return sign | 0x7C;
  if (magnitude < ldexpf(1, 1 - bias)) return sign | (u32)rintf(ldexpf(magnitude, bias - 1 + fraction_bits));
  return sign | round_off(bits_from_float(magnitude) - ((127 - bias) << 23), 23 - fraction_bits);
}

u16 pack_fp8(int dtype, float low, float high) {
  return (u16)(round_to_fp8(dtype, low) | round_to_fp8(dtype, high) << 8);
}

static float flush(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }

float fast_exp2(float x) { return flush(exp2f(x)); }
float fast_reciprocal(float x) { return flush(1 / flush(x)); }
float rsqrtf(float x) { return 1 / sqrtf(x); }
