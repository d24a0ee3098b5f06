/* The types that kernels and their launchers share. Plain C. */
#ifndef KILN_PTX_TYPES_CUH
#define KILN_PTX_TYPES_CUH

/* A GPU that stands in for another architecture takes that one's paths through the source. */
#ifdef CHOSEN_ARCH
#undef __CUDA_ARCH__
#define __CUDA_ARCH__ CHOSEN_ARCH
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#ifdef __CUDACC__
#define ALIGNAS(bytes) alignas(bytes)
#define STATIC_ASSERT(condition, message) static_assert(condition, message)
#else
#include <stdbool.h>
#define ALIGNAS(bytes) _Alignas(bytes)
#define STATIC_ASSERT(condition, message) _Static_assert(condition, message)
#endif

/* The values of kiln_dtype. */
enum { ABSENT, F32, F16, BF16, I32, I64, BOOL8, E4M3, E5M2 };

enum { WARP = 32, WARPGROUP = 128 };

/* Tells TMA where a tensor is, and the box that one copy moves. */
typedef struct {
  ALIGNAS(128) u64 opaque[16];
} tensor_map;

/* Dimensions of any strides, walked in row-major order by one index; see strided_offset(). */
typedef struct {
  int rank;
  i64 shape[8], strides[8];
} strided;

/* Element `column` of row `row` is at strided_offset(&starts, row) + column * step. */
typedef struct {
  void *data;
  strided starts;
  i64 step;
} strided_rows;

#endif
