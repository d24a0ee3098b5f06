#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
  const char *name, *short_name;
  int size;
} dtypes[KILN_DTYPE_COUNT] = {
    [KILN_NO_DTYPE] = {"no dtype", "", 0},
    [KILN_FLOAT32] = {"float32", "fp32", 4},
    [KILN_FLOAT16] = {"float16", "fp16", 2},
    [KILN_BFLOAT16] = {"bfloat16", "bf16", 2},
    [KILN_INT32] = {"int32", "i32", 4},
    [KILN_INT64] = {"int64", "i64", 8},
    [KILN_BOOL] = {"bool", "bool", 1},
    [KILN_FLOAT8_E4M3] = {"float8_e4m3fn", "e4m3", 1},
    [KILN_FLOAT8_E5M2] = {"float8_e5m2", "e5m2", 1},
};

static bool known(int dtype) { return dtype >= 0 && dtype < KILN_DTYPE_COUNT; }

int kiln_dtype_size(int dtype) { return known(dtype) ? dtypes[dtype].size : 0; }

const char *kiln_dtype_name(int dtype) { return known(dtype) ? dtypes[dtype].name : "an unknown dtype"; }

kiln_dtype kiln_dtype_parse(const char *name) {
  for (int dtype = 1; dtype < KILN_DTYPE_COUNT; dtype++) {
    if (strcmp(name, dtypes[dtype].name) == 0 || strcmp(name, dtypes[dtype].short_name) == 0) return (kiln_dtype)dtype;
  }
  return KILN_NO_DTYPE;
}

static float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float float_from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7FFF) << 13;
  if ((half & 0x7C00) == 0x7C00) return float_from_bits(sign | rest | 0x7F800000);
  if ((half & 0x7C00) == 0) return (float)(half & 0x3FF) * (sign ? -0x1p-24F : 0x1p-24F);
  return float_from_bits(sign | (rest + ((127 - 15) << 23)));
}

static float float_from_e4m3(uint8_t bits) {
  return (bits & 0x7F) == 0x7F ? NAN : 256 * float_from_float16((uint16_t)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
}

/* Rounds to a format of `width` bits, where the magnitude `limit` stands for all that is larger. Going through float
 * would round twice. */
static uint64_t narrow(double value, int width, int fraction_bits, uint64_t limit) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  int bias = (1 << (width - 2 - fraction_bits)) - 1;
  uint64_t sign = bits >> 63 << (width - 1);
  if (isnan(value)) return sign | ((1ULL << (width - 1)) - 1);

  int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + bias;
  int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  uint64_t kept = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  uint64_t magnitude = kept + (exponent > 1 ? (uint64_t)(exponent - 1) << fraction_bits : 0);
  return sign | (magnitude < limit ? magnitude : limit);
}

double kiln_load(const void *data, int dtype, int64_t index) {
  switch (dtype) {
  case KILN_FLOAT32: return ((const float *)data)[index];
  case KILN_FLOAT16: return float_from_float16(((const uint16_t *)data)[index]);
  case KILN_BFLOAT16: return float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
  case KILN_FLOAT8_E4M3: return float_from_e4m3(((const uint8_t *)data)[index]);
  case KILN_FLOAT8_E5M2: return float_from_float16((uint16_t)(((const uint8_t *)data)[index] << 8));
  case KILN_INT32: return ((const int32_t *)data)[index];
  case KILN_INT64: return (double)((const int64_t *)data)[index];
  default: return ((const uint8_t *)data)[index] != 0;
  }
}

void kiln_store(void *data, int dtype, int64_t index, double value) {
  switch (dtype) {
  case KILN_FLOAT32: ((float *)data)[index] = (float)value; break;
  case KILN_FLOAT16: ((uint16_t *)data)[index] = (uint16_t)narrow(value, 16, 10, 0x7C00); break;
  case KILN_BFLOAT16: ((uint16_t *)data)[index] = (uint16_t)narrow(value, 16, 7, 0x7F80); break;
  case KILN_FLOAT8_E4M3: ((uint8_t *)data)[index] = (uint8_t)narrow(value, 8, 3, 0x7E); break;
  case KILN_FLOAT8_E5M2: ((uint8_t *)data)[index] = (uint8_t)narrow(value, 8, 2, isinf(value) ? 0x7C : 0x7B); break;
  case KILN_INT32: ((uint32_t *)data)[index] = (uint32_t)(int64_t)value; break;
  case KILN_INT64: ((int64_t *)data)[index] = (int64_t)value; break;
  default: ((uint8_t *)data)[index] = value != 0;
  }
}
