"""GPU kernels for Transformers, compiled at run time. Calls take the arrays of PyTorch, NumPy, CuPy and JAX."""

import os as _os

from kiln import _native
from kiln._call import options
from kiln._nvrtc import wheel_folders as _wheel_folders
from kiln._operations import add, attention, embedding
from kiln._products import gemm, gemm_add, linear, mlp, quantize
from kiln._rows import activation, cross_entropy, layernorm, rmsnorm, rotary, softmax
from kiln._transformer import Transformer

__all__ = [
    "Transformer",
    "activation",
    "add",
    "attention",
    "cross_entropy",
    "embedding",
    "gemm",
    "gemm_add",
    "layernorm",
    "linear",
    "mlp",
    "options",
    "quantize",
    "rmsnorm",
    "rotary",
    "softmax",
]
__version__ = _native.version()

for _folder in _wheel_folders():
    _native.add_nvrtc_folder(_os.fsencode(_folder))
