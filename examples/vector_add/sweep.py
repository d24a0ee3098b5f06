"""The same vector add in CUDA and in Triton, swept over block sizes. In this folder:

kiln bench run sweep.py -k reference.py,add.cu,add.py --validate -o report.html
"""

import torch

from kiln.bench import Bench, ScalarSpec, TensorSpec


def vector(name):
    return TensorSpec(name, shape=("N",), dtype=torch.float32)


# A call moves 12 bytes for each element. That is the sum of the tensors' sizes, so GB/s needs no more said.
bench = Bench(
    "vector add",
    inputs=[vector("a"), vector("b"), ScalarSpec("n", "N")],
    outputs=[vector("c")],
    params={"N": [100_000_000], "BLOCK": [128, 256, 512, 1024]},
    grid="cdiv(N, BLOCK)",
    block="BLOCK",  # Triton chooses its own
    defines={"BLOCK": "BLOCK"},  # a macro in CUDA, and a constexpr in Triton
)


@bench.fn
def call(kernel, a, b, n, c):
    kernel.add(a, b, c, n)
