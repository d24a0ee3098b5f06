"""PyTorch as a GpuLibrary. python/extension/torch.c handles ordinary calls without calling these methods."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln import _native
from kiln._arrays import Fields, GpuLibrary, type_name
from kiln._autograd import apply, autocast, record, wants_gradient
from kiln._rules import RULES

_CPU = torch.device("cpu")
_DTYPES = ("float32", "float16", "bfloat16", "int32", "int64", "bool", "float8_e4m3fn", "float8_e5m2")


def _dispatches(kind: type) -> bool:
    return issubclass(kind, Tensor) and kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def _check_type(kind: type, name: str) -> None:
    if not issubclass(kind, Tensor):
        raise TypeError(f"{name} must be a PyTorch tensor in this call, not {type_name(kind)}")
    if _dispatches(kind):
        raise TypeError(f"{name} is a {kind.__name__}, whose memory Kiln cannot read; pass a plain tensor")


def _refuse_tangents(fields: Fields) -> None:
    for name, value in fields.items():
        if isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, and Kiln has no forward-mode gradients")


class Torch(GpuLibrary):
    def run(self, operation: str, fields: Fields, options: Mapping[str, Any], /) -> None:
        autocast(operation, fields)
        if _native.run_prepared(operation, fields, options):
            return
        subclassed = any(_dispatches(type(value)) for value in fields.values())
        if subclassed or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            from kiln.torch_ops import OPERATORS

            if operation in OPERATORS:
                OPERATORS[operation].dispatch(fields, options)
                return
        if forward_ad._current_level >= 0:
            _refuse_tangents(fields)
        if wants_gradient(fields):
            record(super().run, operation, fields, options)
        else:
            super().run(operation, fields, options)

    def export(self, tensor: Any, name: str, written: bool, /) -> object:
        if type(tensor) is not Tensor:
            _check_type(type(tensor), name)
        if not (tensor.is_cuda or tensor.is_cpu):
            raise ValueError(f"{name} is on the device {tensor.device}; Kiln runs on the CPU and on CUDA")
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise ValueError(f"{name} is sparse or nested; Kiln takes dense tensors")
        if tensor.is_neg():
            if written:
                raise ValueError(f"{name} is a lazily negated view, which cannot be written")
            tensor = tensor.resolve_neg()
        if written:
            torch.autograd.graph.increment_version(tensor)  # so that a backward pass which saved it notices
        return torch._C._to_dlpack(tensor)

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        tensor = torch.empty(size=shape, dtype=getattr(torch, dtype), device=device if device >= 0 else _CPU)
        return tensor, tensor.data_ptr()

    def device(self, tensor: Tensor, /) -> int:
        return tensor.get_device()

    def detach(self, tensor: Any, /) -> Any:
        return tensor.detach() if isinstance(tensor, Tensor) else tensor

    def current_stream(self, device: int, /) -> int:
        return torch._C._cuda_getCurrentRawStream(device)  # as torch.compile's code does: no Stream object is made

    def on_stream(self, stream: Any, device: int, /) -> AbstractContextManager[object]:
        if isinstance(stream, int):
            stream = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
        if not isinstance(stream, torch.cuda.Stream):
            raise TypeError(f"stream must be a torch.cuda.Stream or a stream's handle, not {type_name(type(stream))}")
        if stream.device.index != device:
            raise ValueError(f"stream is on {stream.device}, but the tensors are on cuda:{device}")
        return torch.cuda.stream(stream)

    def capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()


def adopt(exchange_api: object) -> None:
    # These allocate as torch.compile's code does, without the dispatcher. DLPack's exchange API has an allocator too,
    # but record_stream() and resize_() do not work on what it makes.
    allocators = torch._C._dynamo.guards
    on_cpu, on_gpu = getattr(allocators, "_empty_strided_cpu", None), getattr(allocators, "_empty_strided_cuda", None)
    objects = SimpleNamespace(
        library=LIBRARY,
        tensor_type=Tensor,
        parameter_type=torch.nn.Parameter,
        dtypes={name: getattr(torch, name) for name in _DTYPES},
        rules=RULES,
        record=partial(record, partial(GpuLibrary.run, LIBRARY)),
        apply=apply,
        forward_ad=forward_ad,
        transforming=torch._C._are_functorch_transforms_active,
        grad_enabled=torch.is_grad_enabled,
        autocasting=torch._C._is_any_autocast_enabled,
        mode_count=torch._C._len_torch_dispatch_stack,
        tracing=torch._C._is_tracing,
        is_neg=Tensor.is_neg,
        current_gpu=getattr(torch._C, "_cuda_getDevice", None),
        empty_on_cpu=on_cpu,
        empty_on_gpu=on_gpu,
    )
    _native.adopt_torch(objects, exchange_api if on_cpu and on_gpu else None)


LIBRARY = Torch()
adopt(getattr(Tensor, "__dlpack_c_exchange_api__", None))
