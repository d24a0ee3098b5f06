"""PyTorch as a GpuLibrary."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from kiln._arrays import type_name

_HAS_EXCHANGE_API = type(getattr(Tensor, "__dlpack_c_exchange_api__", None)).__name__ == "PyCapsule"
_CPU = torch.device("cpu")


def _check_type(kind: type, name: str) -> None:
    if not issubclass(kind, Tensor):
        raise TypeError(f"{name} must be a PyTorch tensor in this call, not {type_name(kind)}")
    if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {kind.__name__}, whose memory Kiln cannot read; pass a plain tensor")


class Torch:
    def export(self, tensor: Any, name: str, written: bool, /) -> object:
        # DLPack's C exchange API checks for none of these.
        if type(tensor) is not Tensor:
            _check_type(type(tensor), name)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"{name} requires a gradient, which Kiln does not compute; detach it, or call under torch.no_grad()"
            )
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
        return tensor if _HAS_EXCHANGE_API else torch.utils.dlpack.to_dlpack(tensor)  # type: ignore[attr-defined]

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        # The exchange API has an allocator too, but record_stream() and resize_() do not work on what it makes.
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
