"""The Transformer stack."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from kiln import _native
from kiln._arrays import CPU, Array, GpuLibrary, dtype_name, library_of
from kiln._call import Accuracy, Options, on_stream, run, with_defaults

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from kiln._native import _LoadOptions, _Model

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
_PROPERTIES = ("layers", "width", "heads", "ffn_width", "causal", "vocabulary", "positions")


def _ordinal(device: object) -> int:
    """From "cpu", "cuda" (the first GPU), "cuda:1", 1, or a torch.device."""
    if str(device) == "cpu":
        return CPU
    if match := re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device)):
        return int(match[1] or 0)
    raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or 'cuda:N'")


def _load_options(device: int, heads: int | None, causal: bool | None, accuracy: Accuracy) -> _LoadOptions:
    return device, heads or 0, -1 if causal is None else bool(causal), accuracy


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
    """A pre-norm Transformer, such as GPT-2, for inference. It owns a copy of its weights.

    `precision`, `atol` and `rtol` given when it is made apply to the calls that have none of their own. With none at
    all, it works in float32 on the CPU, and within atol=2e-3 and rtol=2e-2 on a GPU.
    """

    def __init__(self, model: _Model, load: Callable[[int], _Model] | None = None) -> None:
        """Use from_pretrained() or from_state_dict()."""
        self._first = model
        self._by_device = {_native.model_property(model, "device"): model}
        self._load = load

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        *,
        device: object = "cpu",
        heads: int | None = None,
        causal: bool | None = None,
        **accuracy: Unpack[Accuracy],
    ) -> Transformer:
        """Loads a folder, a .safetensors file or a model on the Hugging Face Hub.

        The weights go to `device` now, and to any other device the first time that an input is there.
        `heads` and `causal` are needed only where there is no config.json.
        """
        path = os.fsencode(_local_path(folder_or_hub_id))

        def load(ordinal: int) -> _Model:
            return _native.load_model(path, _load_options(ordinal, heads, causal, accuracy))

        return cls(load(_ordinal(device)), load)

    @classmethod
    def from_state_dict(
        cls,
        state: Mapping[str, Any],
        *,
        heads: int,
        causal: bool | None = None,
        device: object = None,
        **accuracy: Unpack[Accuracy],
    ) -> Transformer:
        """Copies weights that have Kiln's names or GPT-2's to `device`, which by default is where they are."""
        if not state:
            raise ValueError("the state dict is empty")
        first = next(iter(state.values()))
        library = library_of(first)
        ordinal = library.device(first) if device is None else _ordinal(device)
        weights = [(name, library.detach(array)) for name, array in state.items()]
        return cls(_native.create_model(library, weights, _load_options(ordinal, heads, causal, accuracy)))

    def __call__(self, x: Array, valid_token_mask: Array | None = None, **options: Unpack[Options]) -> Array:
        """The final hidden states [B, S, D], from hidden states [B, S, D] or from integer token ids [B, S].

        `valid_token_mask` is [B, S]. A token where it is false or 0 is hidden from the others, and its result is 0.
        """
        hidden: Array = self._run(x, valid_token_mask, {}, options)["out"]
        return hidden

    def logits(
        self, x: Array, valid_token_mask: Array | None = None, *, last: bool = False, **options: Unpack[Options]
    ) -> Array:
        """The language head's float32 scores: [B, S, V], or with `last`, [B, V] for the last position alone."""
        field = "last_logits" if last else "logits"
        scores: Array = self._run(x, valid_token_mask, {field: "float32"}, options)[field]
        return scores

    def __repr__(self) -> str:
        values = (f"{key}={_native.model_property(self._first, key)}" for key in _PROPERTIES)
        return f"kiln.Transformer({', '.join(values)})"

    def _model_on(self, device: int) -> _Model:
        if device not in self._by_device and self._load:
            self._by_device.setdefault(device, self._load(device))
        return self._by_device.get(device, self._first)  # on the wrong device, the library says so

    def _run(self, x: Array, mask: Any, outputs: dict[str, str], options: Options) -> dict[str, Any]:
        library = library_of(x)
        device = library.device(x)
        model = self._model_on(device)
        tokens = dtype_name(x.dtype) in ("int32", "int64")
        with on_stream(x, with_defaults(options).get("stream")):
            if dtype_name(getattr(mask, "dtype", None)) in ("int32", "int64"):  # as tokenizers make them
                mask = mask != 0
            if tokens and device != CPU and not cast(GpuLibrary, library).capturing():
                _native.check_tokens(model, library, "ids", x)
        return run("transformer", x, {"model": model, "ids" if tokens else "x": x, "mask": mask, **outputs}, options)
