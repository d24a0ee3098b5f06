/* Hopper's asynchronous matrix instruction: a warpgroup adds a 64 x 16 by 16 x N product to fp32 sums in its
 * registers. tile.cuh has the layouts and the descriptors.
 *
 * The order is wgmma_fence(), the products, wgmma_commit(), wgmma_wait(), and then wgmma_pin() on the sums before
 * they are read. Registers that ordinary code wrote are pinned before the fence, too. */
#ifndef KILN_PTX_WGMMA_CUH
#define KILN_PTX_WGMMA_CUH

#include "ptx/thread.cuh"
#include "ptx/wgmma_operands.cuh"

/* NVRTC 12 serialises a loop whose sums hold nothing when it starts, even if its first product overwrites them. */
#define WGMMA_NEEDS_SUMS_SET (__CUDACC_VER_MAJOR__ < 13)

DEVICE void wgmma_fence(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* Waits until all but the latest `pending` groups, a constant, have finished. */
#define wgmma_wait(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

/* Stop the compiler from moving uses of these registers across this point. They emit no instruction. */
DEVICE void wgmma_pin(float *sums, int count) {
  UNROLL for (int i = 0; i < count; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

DEVICE void wgmma_pin_words(u32 *words, int count) {
  UNROLL for (int i = 0; i < count; i++) asm volatile("" : "+r"(words[i])::"memory");
}

/* sums = a @ b + (keep ? sums : 0), with a and b given by descriptors. `n` must expand to a number. The dtype (F16 or
 * BF16) and the two flags are constants. A transposed operand has M or N, and not K, along its rows. */
#define wgmma_shared(n, dtype, sums, a, a_transposed, b, b_transposed, keep) \
  WGMMA(n, dtype, sums, WGMMA_SHARED_INPUTS, "r"((int)(keep)), "l"(a), "l"(b), "n"(a_transposed), "n"(b_transposed))

/* The same, with a in four words of registers. */
#define wgmma_registers(n, dtype, sums, a, b, b_transposed, keep)                                                    \
  WGMMA(n, dtype, sums, WGMMA_REGISTER_INPUTS, "r"((int)(keep)), "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), \
        "l"(b), "n"(b_transposed))

/* Products of 32 bytes of K, with neither operand transposed: 32 values of E4M3 or E5M2, whose sums the instruction
 * keeps to only about 14 bits; and 8 of float32, which it truncates to TF32. */
#define wgmma_fp8(n, a_dtype, b_dtype, sums, a, b, keep)     \
  do {                                                       \
    if ((a_dtype) == E4M3 && (b_dtype) == E4M3)              \
      WGMMA_PLAIN(n, "k32.f32.e4m3.e4m3", sums, a, b, keep); \
    else if ((a_dtype) == E4M3)                              \
      WGMMA_PLAIN(n, "k32.f32.e4m3.e5m2", sums, a, b, keep); \
    else if ((b_dtype) == E4M3)                              \
      WGMMA_PLAIN(n, "k32.f32.e5m2.e4m3", sums, a, b, keep); \
    else                                                     \
      WGMMA_PLAIN(n, "k32.f32.e5m2.e5m2", sums, a, b, keep); \
  } while (0)

#define wgmma_tf32(n, sums, a, b, keep) WGMMA_PLAIN(n, "k8.f32.tf32.tf32", sums, a, b, keep)

#define WGMMA_PLAIN(n, types, sums, a, b, keep) \
  WGMMA_ASM(n, types, sums, WGMMA_PLAIN_INPUTS, "r"((int)(keep)), "l"(a), "l"(b))

#define WGMMA_PLAIN_INPUTS(keep, a, b, ...) "%" #a ", %" #b ", keep, 1, 1"
#define WGMMA_SHARED_INPUTS(keep, a, b, ta, tb, ...) "%" #a ", %" #b ", keep, 1, 1, %" #ta ", %" #tb
#define WGMMA_REGISTER_INPUTS(keep, a0, a1, a2, a3, b, tb) \
  "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", keep, 1, 1, %" #tb
#define WGMMA_KEEP(keep, ...) "%" #keep
#define WGMMA_APPLY(macro, ...) macro(__VA_ARGS__)
#define WGMMA_NAME(sums, i) ", %" #i
#define WGMMA_BIND(sums, i) , "+f"((sums)[i])

/* clang-format off */
#define WGMMA_ASM(n, types, sums, inputs, ...)                                                                  \
  asm volatile("{.reg .pred keep; setp.ne.b32 keep, " WGMMA_APPLY(WGMMA_KEEP, WGMMA_INPUTS_##n) ", 0;"          \
               "wgmma.mma_async.sync.aligned.m64n" #n types                                                     \
               " {%0" WGMMA_SUMS_##n(WGMMA_NAME, sums) "}, " WGMMA_APPLY(inputs, WGMMA_INPUTS_##n) ";}"         \
               : "+f"((sums)[0]) WGMMA_SUMS_##n(WGMMA_BIND, sums) : __VA_ARGS__)
/* clang-format on */

#define WGMMA(n, dtype, ...)                          \
  do {                                                \
    if ((dtype) == F16)                               \
      WGMMA_ASM(n, "k16.f32.f16.f16", __VA_ARGS__);   \
    else                                              \
      WGMMA_ASM(n, "k16.f32.bf16.bf16", __VA_ARGS__); \
  } while (0)

#endif
