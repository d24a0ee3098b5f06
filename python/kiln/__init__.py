"""GPU kernels for Transformers, compiled at run time. Calls take the arrays of PyTorch, NumPy, CuPy and JAX."""

import os as _os

from kiln import _native
from kiln._attention import attention, attention_decode
from kiln._call import options
from kiln._drop_ins import (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    scaled_dot_product_attention,
)
from kiln._family import Family, Job, register_family
from kiln._loss import linear_cross_entropy
from kiln._moe import group_gemm, group_mlp, moe, moe_down_proj_dact, moe_experts, moe_up_proj_act
from kiln._nvrtc import wheel_folders as _wheel_folders
from kiln._operations import add, embedding
from kiln._operators import (
    AllocationRequirement,
    Arguments,
    CompiledArtifact,
    Operator,
    Status,
    Timing,
    Workspace,
    benchmark_operators,
    get_operators,
)
from kiln._patch import PatchReport, patch, unpatch
from kiln._products import gemm, gemm_add, linear, mlp, quantize
from kiln._rows import activation, cross_entropy, layernorm, rmsnorm, rotary, softmax
from kiln._transformer import Transformer
from kiln._tuning import TuneMode, freeze, get_num_sms, save_manifest, set_num_sms

__all__ = [
    "AllocationRequirement",
    "Arguments",
    "CompiledArtifact",
    "Family",
    "Job",
    "Operator",
    "PatchReport",
    "Status",
    "Timing",
    "Transformer",
    "TuneMode",
    "Workspace",
    "activation",
    "add",
    "attention",
    "attention_decode",
    "benchmark_operators",
    "cross_entropy",
    "embedding",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "freeze",
    "gemm",
    "gemm_add",
    "get_num_sms",
    "get_operators",
    "group_gemm",
    "group_mlp",
    "layernorm",
    "linear",
    "linear_cross_entropy",
    "mlp",
    "moe",
    "moe_down_proj_dact",
    "moe_experts",
    "moe_up_proj_act",
    "options",
    "patch",
    "quantize",
    "register_family",
    "rmsnorm",
    "rotary",
    "save_manifest",
    "scaled_dot_product_attention",
    "set_num_sms",
    "softmax",
    "unpatch",
]
__version__ = _native.version()

for _folder in _wheel_folders():
    _native.add_nvrtc_folder(_os.fsencode(_folder))
