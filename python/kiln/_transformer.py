"""The Transformer stack."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

from kiln import _native
from kiln._arrays import CPU, Array, GpuLibrary, dtype_name, library_of
from kiln._call import Accuracy, Options, on_stream, run, with_defaults

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from kiln._encoder import EncoderSettings
    from kiln._native import _LoadOptions, _Model

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "modules.json",
    "*Pooling/config.json",
]
_PROPERTIES = (
    "layers",
    "width",
    "heads",
    "ffn_width",
    "causal",
    "post_norm",
    "vocabulary",
    "positions",
    "token_types",
    "labels",
)
_OPTIONAL_OUTPUTS = ("logits", "last_logits", "pooled", "class_logits")
_STAGES = ("attention", "ffn", "head")
_INTEGERS = ("int32", "int64")


def _current_gpu() -> int:
    """PyTorch's, which is how each worker of a job has chosen its own."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def _ordinal(device: object) -> int:
    """From "cpu", "cuda" (the current GPU), "cuda:1", 1, or a torch.device."""
    if str(device) == "cpu":
        return CPU
    if match := re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device)):
        return int(match[1]) if match[1] else _current_gpu()
    raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or 'cuda:N'")


def _flag(value: bool | None) -> int:
    return -1 if value is None else bool(value)


def _load_options(
    device: int,
    heads: int | None,
    causal: bool | None,
    sample: object,
    accuracy: Accuracy,
    encoder: EncoderSettings | None = None,
) -> _LoadOptions:
    for name in accuracy:
        if name not in Accuracy.__optional_keys__:
            raise TypeError(
                f"unexpected keyword argument {name!r}; a model's only options are precision, atol and rtol"
            )
    post_norm, activation, eps = encoder or (None, 0, -1.0)
    viewed = None if sample is None else (library_of(sample), "sample", library_of(sample).detach(sample))
    return device, heads or 0, _flag(causal), _flag(post_norm), activation, eps, accuracy, viewed


def _create(state: Mapping[str, Any], device: object, options: Callable[[int], _LoadOptions]) -> _Model:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a state dict, not {type(state).__name__}")
    if not state:
        raise ValueError("the state dict is empty")
    first = next(iter(state.values()))
    library = library_of(first)
    weights = [(name, library.detach(array)) for name, array in state.items()]
    return _native.create_model(
        library, weights, options(library.device(first) if device is None else _ordinal(device))
    )


def _local_path(source: str | os.PathLike[str]) -> str:
    path = os.path.expanduser(source)
    if os.path.exists(path) or not isinstance(source, str) or not _HUB_ID.fullmatch(source):
        return os.path.abspath(path)
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise FileNotFoundError(
            f"{source} is not a folder here; to download it from the Hub, pip install huggingface_hub"
        ) from None
    return snapshot_download(source, allow_patterns=_HUB_FILES)


class Transformer:
    """A Transformer, such as GPT-2 or BERT, for inference. It owns a copy of its weights.

    `precision`, `atol` and `rtol` given when it is made apply to the calls that have none of their own. With none at
    all, it works in float32 on the CPU, and within atol=2e-3 and rtol=2e-2 on a GPU. That budget is checked as the
    model is loaded, on `sample` (token ids or hidden states) or else on made-up inputs.
    """

    def __init__(self, model: _Model, load: Callable[[int], _Model] | None = None) -> None:
        """Use from_pretrained(), from_state_dict() or from_torch()."""
        self._first = model
        self._by_device = {_native.model_property(model, "device"): model}
        self._load = load
        self._logits = "class_logits" if _native.model_property(model, "labels") else "logits"

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        *,
        device: object = "cpu",
        heads: int | None = None,
        causal: bool | None = None,
        sample: object = None,
        **accuracy: Unpack[Accuracy],
    ) -> Transformer:
        """Loads a folder, a .safetensors file or a model on the Hugging Face Hub.

        The weights go to `device` now, and to any other device the first time that an input is there.
        `heads` and `causal` are needed only where there is no config.json.
        """
        path = os.fsencode(_local_path(folder_or_hub_id))

        def load(ordinal: int) -> _Model:
            return _native.load_model(path, _load_options(ordinal, heads, causal, sample, accuracy))

        return cls(load(_ordinal(device)), load)

    @classmethod
    def from_state_dict(
        cls,
        state: Mapping[str, Any],
        *,
        heads: int,
        causal: bool | None = None,
        device: object = None,
        sample: object = None,
        **accuracy: Unpack[Accuracy],
    ) -> Transformer:
        """Copies weights that have Kiln's names, GPT-2's or BERT's to `device`, which by default is where they are."""
        return cls(_create(state, device, lambda ordinal: _load_options(ordinal, heads, causal, sample, accuracy)))

    @classmethod
    def from_torch(
        cls,
        encoder: torch.nn.TransformerEncoder,
        *,
        causal: bool = False,
        device: object = None,
        sample: object = None,
        **accuracy: Unpack[Accuracy],
    ) -> Transformer:
        """Copies a torch.nn.TransformerEncoder, as it is in evaluation mode. Its layers must be batch-first."""
        from kiln._encoder import describe

        heads, settings = describe(encoder)

        def options(ordinal: int) -> _LoadOptions:
            return _load_options(ordinal, heads, causal, sample, accuracy, settings)

        return cls(_create(encoder.state_dict(), device, options))

    def __call__(
        self,
        x: Array,
        valid_token_mask: Array | None = None,
        *,
        token_type_ids: Array | None = None,
        **options: Unpack[Options],
    ) -> Array:
        """The final hidden states [B, S, D], from hidden states [B, S, D] or from integer token ids [B, S].

        `valid_token_mask` is [B, S]. A token where it is false or 0 is hidden from the others, and its result is 0.
        """
        return self._run(x, valid_token_mask, token_type_ids, "out", options)

    def logits(
        self,
        x: Array,
        valid_token_mask: Array | None = None,
        *,
        token_type_ids: Array | None = None,
        last: bool = False,
        **options: Unpack[Options],
    ) -> Array:
        """A classification head's float32 scores [B, C], or a language head's [B, S, V].

        With `last`, a language head gives [B, V], for each sequence's last valid token.
        """
        return self._run(x, valid_token_mask, token_type_ids, "last_logits" if last else self._logits, options)

    def embed(
        self,
        x: Array,
        valid_token_mask: Array | None = None,
        *,
        token_type_ids: Array | None = None,
        **options: Unpack[Options],
    ) -> Array:
        """A float32 vector [B, D] for each sequence, as the folder's modules.json says, or else its tokens' mean."""
        return self._run(x, valid_token_mask, token_type_ids, "pooled", options)

    def warm_up(
        self,
        max_batch: int,
        max_length: int,
        *,
        method: Literal["__call__", "logits", "embed"] = "__call__",
        last: bool = False,
        masked: bool | None = None,
        token_types: bool = False,
        dtype: object = None,
        device: object = None,
        **options: Unpack[Options],
    ) -> None:
        """Compiles and tunes for all calls of `method` up to these sizes, on contiguous inputs of `dtype`.

        By default that is int64 for a model with embeddings and otherwise float32, on the device it was loaded for.
        Calls with a mask and without one are both warmed, unless `masked` picks one form. `last` is as for logits().
        """
        if method not in ("__call__", "logits", "embed"):
            raise ValueError(f"method is {method!r}; it must be '__call__', 'logits' or 'embed'")
        if last and method != "logits":
            raise ValueError(f"last is for the method 'logits', not {method!r}")
        model = self._first if device is None else self._model_on(_ordinal(device))
        name = dtype_name(dtype) or ("int64" if _native.model_property(model, "vocabulary") else "float32")
        field = {"__call__": "out", "embed": "pooled", "logits": "last_logits" if last else self._logits}[method]
        outputs = tuple(field == output for output in _OPTIONAL_OUTPUTS)
        for has_mask in (False, True) if masked is None else (masked,):
            _native.warm_up(model, max_batch, max_length, name, has_mask, token_types, outputs, with_defaults(options))

    @property
    def properties(self) -> dict[str, int]:
        """Its sizes and kind, under keys such as "width", "positions" and "causal"; 0 for what it lacks."""
        return {key: _native.model_property(self._first, key) for key in _PROPERTIES}

    @property
    def escalated(self) -> list[str]:
        """The stages that the budget keeps in float32, on any device that the model is loaded on."""
        bits = [_native.model_property(model, "escalated") for model in self._by_device.values()]
        return [stage for i, stage in enumerate(_STAGES) if any(some >> i & 1 for some in bits)]

    def __repr__(self) -> str:
        values = (f"{key}={value}" for key, value in self.properties.items() if value)
        return f"kiln.Transformer({', '.join(values)})"

    def _model_on(self, device: int) -> _Model:
        if device not in self._by_device and self._load:
            self._by_device.setdefault(device, self._load(device))
        return self._by_device.get(device, self._first)  # on the wrong device, the library says so

    def _run(self, x: Array, mask: Any, types: Any, output: str, options: Options) -> Array:
        library = library_of(x)
        device = library.device(x)
        model = self._model_on(device)
        tokens, integer_mask = dtype_name(x.dtype) in _INTEGERS, dtype_name(getattr(mask, "dtype", None)) in _INTEGERS
        if tokens or integer_mask:
            with on_stream(x, with_defaults(options).get("stream")):
                if integer_mask:  # as tokenizers make them
                    mask = mask != 0
                if tokens and device != CPU and not cast(GpuLibrary, library).capturing():
                    _native.check_tokens(model, library, "ids", x)
                    if types is not None:
                        _native.check_tokens(model, library, "type_ids", types)
        fields = {"model": model, "ids" if tokens else "x": x, "mask": mask, "type_ids": types}
        if output != "out":
            fields[output] = "float32"
        return cast("Array", run("transformer", x, fields, options)[output])
