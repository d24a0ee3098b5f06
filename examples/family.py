"""Adds a family of kernels to Kiln: a vector add whose knobs are the block size and the elements per thread.

Kiln checks each configuration, times them beside its own, and from then on tunes among all of them.
"""

import struct
from collections.abc import Mapping
from typing import Any

import kiln


class MyAdd(kiln.Family):
    name = "my_add"
    operation = "add"
    configs = tuple({"block_size": size, "elements_per_thread": each} for size in (128, 256) for each in (1, 4))
    source = """
        #include "ptx/thread.cuh"
        typedef struct { const float *a, *b; float *out; i64 count; } my_params;
        KERNEL(my_add, my_params) {
          i64 first = (i64)block_index() * BLOCK_SIZE * ELEMENTS_PER_THREAD + thread_index();
          UNROLL for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
            i64 at = first + i * BLOCK_SIZE;
            if (at < params.count) params.out[at] = params.a[at] + params.b[at];
          }
        }
    """

    def declines(self, args: Any, config: Mapping[str, int]) -> str | None:
        vectors = all(tensor.dtype == "float32" and tensor.strides == (1,) for tensor in (args.a, args.b, args.out))
        return None if vectors else "it needs dense float32 vectors"

    def run(self, job: kiln.Job, args: Any, config: Mapping[str, int]) -> None:
        count, per_block = args.a.shape[0], config["block_size"] * config["elements_per_thread"]
        params = struct.pack("PPPq", args.a.data, args.b.data, args.out.data, count)
        job.launch((count + per_block - 1) // per_block, config["block_size"], params)


def main() -> None:
    import torch

    for operator in kiln.register_family(MyAdd()):
        operator.check()
    a, b = torch.randn(2, 1 << 24, device="cuda")
    args = kiln.Arguments("add", a=a, b=b)
    for timing in kiln.benchmark_operators(kiln.get_operators(args), args):
        print(f"{timing.seconds * 1e6:10.2f} us  {timing.operator.name}")
    torch.testing.assert_close(kiln.add(a, b), a + b)  # the new family is now among its candidates


if __name__ == "__main__":
    main()
