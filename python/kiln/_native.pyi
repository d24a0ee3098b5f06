from collections.abc import Callable, Mapping
from typing import Any, Literal, NewType, TypeAlias, TypedDict

from kiln._arrays import Library

_Model = NewType("_Model", object)
_Operator = NewType("_Operator", object)
_Artifact = NewType("_Artifact", object)

_Call: TypeAlias = tuple[str, Library, dict[str, Any], Mapping[str, object]]  # what run() takes
_Compiled: TypeAlias = tuple[_Artifact, _Operator, int]  # with its operator and architecture
_Workspace: TypeAlias = tuple[int, int, int]  # an address, a size, and how many of the first bytes are zero

# As in kiln_load_options: device, heads, causal, post_norm, activation and eps; then a dict of precision, atol and
# rtol; then any sample's library, name and array.
_LoadOptions: TypeAlias = tuple[int, int, int, int, int, float, Mapping[str, object], tuple[Library, str, Any] | None]

def version() -> str: ...
def add_nvrtc_folder(folder: bytes, /) -> None: ...
def run(operation: str, library: Library, fields: dict[str, Any], options: Mapping[str, object], /) -> None:
    """Runs an operation on the library's current stream, and stores the outputs that it made in `fields`.

    None leaves a field at its default. An output is an array to write to, or the name of the dtype to make one with.
    """

def shape_outputs(operation: str, fields: dict[str, Any], /) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Checks a call whose inputs are each a dtype's name and a list of sizes, and outlines its outputs likewise."""

def tables() -> dict[str, list[tuple[Any, ...]]]: ...
def synchronize(device: int, /) -> None:
    """Waits for a GPU's default stream."""

def adopt_torch(objects: object, exchange_api: object, /) -> None:
    """Lets the extension route, read and make PyTorch's ordinary tensors by itself."""

def run_if_ordinary(operation: str, first: object, fields: dict[str, Any], options: Mapping[str, object], /) -> bool:
    """Does what Torch.run() would, or nothing if the call has another library, a subclass, a stream or a mode."""

def run_prepared(operation: str, fields: dict[str, Any], options: Mapping[str, object], /) -> bool:
    """The same, once the call's stream has been made current and autocast has converted its operands."""

def forward(context: Any, parcel: tuple[Any, Any, Any, Any], /, *inputs: Any) -> Any:
    """KilnOperation's forward method. The parcel has a Note, the options, the tensors to save and the outputs."""

def last_operators() -> list[str]:
    """The operator that this thread's latest call ran, then its children: each a family's name and its knobs."""

def compile_count() -> int:
    """How many kernels this process has compiled, rather than found in the cache."""

def sweep_count() -> int:
    """How many times this process has measured a call's candidates."""

def set_num_sms(count: int, /) -> None: ...
def get_num_sms(device: int, /) -> int: ...
def freeze() -> None: ...
def save_manifest(path: bytes, /) -> None: ...
def find_operators(
    operation: str | None, target: str | None, call: _Call | None, epilogue: list[str], /
) -> list[_Operator]: ...
def operator_name(operator: _Operator, /) -> str: ...
def operator_metadata(operator: _Operator, /) -> dict[str, str]: ...
def operator_declines(operator: _Operator, call: _Call, target: str | None, /) -> str | None: ...
def operator_check(operator: _Operator, device: int, seed: int, /) -> None: ...
def benchmark_operators(operators: list[_Operator], call: _Call, /) -> list[tuple[float, float]]: ...
def operator_compile(operator: _Operator, call: _Call, target: str | None, /) -> _Compiled: ...
def artifact_open(path: bytes, call: _Call, /) -> _Compiled: ...
def artifact_save(artifact: _Artifact, path: bytes, /) -> None: ...
def artifact_workspace(artifact: _Artifact, call: _Call, /) -> tuple[int, int, int]: ...
def initialize_workspace(artifact: _Artifact, call: _Call, workspace: _Workspace, /) -> None: ...
def operator_run(
    operator: _Operator, artifact: _Artifact, call: _Call, workspace: _Workspace, assume_supported: bool, /
) -> None: ...
def register_family(
    name: str,
    operation: str,
    source: str,
    revision: int,
    min_arch: int,
    max_arch: int,
    knobs: list[str],
    configs: bytes,
    callbacks: object,
    /,
) -> None: ...
def job_launch(job: object, blocks: int, threads: int, shared_bytes: int, params: bytes, /) -> None: ...
def job_memory(job: object, size: int, zeroed: bool, /) -> int: ...
def job_num_sms(job: object, /) -> int: ...
def load_model(path: bytes, options: _LoadOptions, /) -> _Model: ...
def create_model(library: Library, weights: list[tuple[str, Any]], options: _LoadOptions, /) -> _Model: ...
def model_property(model: _Model, key: str, /) -> int: ...
def check_tokens(model: _Model, library: Library, name: Literal["ids", "type_ids"], ids: object, /) -> None: ...
def warm_up(
    model: _Model,
    batch: int,
    length: int,
    dtype: str,
    masked: bool,
    typed: bool,
    outputs: tuple[bool, ...],
    options: Mapping[str, object],
    /,
) -> None:
    """`outputs` says which of logits, pooled and class_logits the calls will ask for."""

# For kiln.bench. The headers in src/measure say more.

_Guest = NewType("_Guest", object)
_Stream: TypeAlias = tuple[int, int]  # the device, and the stream's handle
_Elements: TypeAlias = tuple[int, str]  # an address on the CPU, and a dtype's name

class _Lap(TypedDict):
    seconds: list[float]
    host_seconds: float
    hertz: float
    dropped: int
    waits: bool
    idle: bool
    strays: bool
    utilization: tuple[float, float, int]  # the mean, the peak, and how many samples

def race(
    calls: tuple[Callable[[], object], ...],
    time: Callable[[Callable[[], object], int], float] | None,
    stream: _Stream,
    warm_up_calls: int,
    samples: int,
    cold: bool,
    utilization: bool,
    progress: Callable[[int], None],
    /,
) -> list[_Lap | Exception]: ...
def hold_stream(stream: _Stream, seconds: float, /) -> None: ...
def roofline(device: int, flops: int, bytes: int, certain_bytes: int, operand_bytes: int, /) -> tuple[float, float]:
    """The roofline's seconds, and the seconds that no kernel can beat."""

def agreement(
    found: _Elements, expected: _Elements, count: int, atol: float, rtol: float, /
) -> tuple[int, float, float]:
    """The wrong elements, and the largest absolute and relative errors."""

def report(json: str, format: str, /) -> str:
    """The formats are table, colored, json, csv and html."""

def save_report(json: str, path: bytes, /) -> None: ...
def compile_guest(
    path: bytes, function: str, options: list[str], arch: int, /
) -> tuple[_Guest, list[tuple[bool, str, int]]]:
    """Also gives, for each parameter, whether it is a pointer, and the kind and size of it or of what it points to."""

def launch_guest(
    guest: _Guest, stream: _Stream, shape: tuple[tuple[int, ...], tuple[int, ...], int], packed: bytes, /
) -> None:
    """The shape is the grid, the block and the shared bytes. Each argument is packed in 8 bytes."""
