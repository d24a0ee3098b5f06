"""Getting results out of contenders in a way that leaves no room for accidents, and having C compare them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kiln import _native
from kiln._arrays import dtype_name
from kiln.bench._results import ValidationResult
from kiln.bench._specs import Arguments, same_bits

_READABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64, torch.bool)
_LITTER_COPIES = 2


class ValidationError(ValueError):
    """No contender has a result to compare."""


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)


def results_of(arguments: Arguments, returned: object) -> list[Tensor]:
    return arguments.with_role("output", "inout") or list(_tensors_in(returned))


def misfits(shapes: Mapping[str, list[tuple[int, ...]]]) -> dict[str, str]:
    """Takes the shapes of each contender's results. Says why some do not line up with the first that has any."""
    having = [name for name, its in shapes.items() if not all(0 in shape for shape in its)]
    reasons = {}
    for name, its in shapes.items():
        if name not in having:
            reasons[name] = (
                f"there is nothing to validate: {name} returns no tensor, and no argument is an output or inout"
            )
        elif its != shapes[having[0]]:
            reasons[name] = f"it gives shapes {its}, but {having[0]} gives {shapes[having[0]]}"
    return reasons


def _shapes(tensors: list[Tensor]) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape) for tensor in tensors]


def _snapshot(result: Tensor) -> Tensor:
    """A dense copy, in a dtype that the library reads."""
    result = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
    wider = torch.float32 if result.is_floating_point() else torch.int64
    dtype = result.dtype if result.dtype in _READABLE else wider
    return result.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)


def _spoil(tensor: Tensor, variant: int) -> Tensor:
    """Floats become NaN. Integers have no such value, so they get a different one in each call."""
    floating = tensor.is_floating_point() or tensor.is_complex()
    tensor.reshape(-1).view(torch.uint8).fill_(
        0xFF if floating else variant if tensor.dtype == torch.bool else 85 + variant
    )
    return tensor


@dataclass
class Evidence:
    results: list[Tensor] = field(default_factory=list)  # on the CPU
    fault: str | None = None
    constant: bool = False  # other inputs gave the same bits


@dataclass(frozen=True)
class Validator:
    values: Arguments
    decoy: Arguments
    allocate: Callable[[], Arguments]
    atol: float
    rtol: float
    synchronize: Callable[[], None]
    hold_stream: Callable[[], None]

    def examine(self, bind: Callable[[Arguments], Callable[[], object]]) -> Evidence:
        """Makes three calls on the same arguments, and one on new ones if the result never changed."""
        arguments = self.allocate()
        call = bind(arguments)
        earlier = self._patient(call, arguments, self.decoy, [])
        results = self._patient(call, arguments, self.values, earlier)
        if changed := arguments.changed_inputs(self.values):
            return Evidence(fault=f"it changes its input {changed[0]}; if it should, make the role inout")
        if unwritten := sum(int(result.isnan().sum()) for result in results):
            return Evidence(fault=f"{unwritten} elements are NaN or were never written")
        hurried = self._hurried(call, arguments, results)
        if self._differ(hurried, results):
            return Evidence(fault="two calls disagree: it works on another stream, skips elements, or is random")
        constant = all(map(same_bits, earlier, results))
        if constant and arguments.with_role("input", "inout"):
            elsewhere = self.allocate()
            if self._differ(self._patient(bind(elsewhere), elsewhere, self.values, results), results):
                return Evidence(fault="it gives the same result for other inputs at the same address: a cached one")
        return Evidence([result.cpu() for result in results], constant=constant)

    def _prepare(self, arguments: Arguments, returned: list[Tensor], variant: int) -> None:
        """Spoils the outputs, and the memory that the allocator would hand out for what is returned."""
        for output in arguments.with_role("output"):
            _spoil(output, variant)
        if not arguments.with_role("output", "inout"):
            _litter = [_spoil(torch.empty_like(like), variant) for like in returned * _LITTER_COPIES]

    def _patient(
        self, call: Callable[[], object], arguments: Arguments, values: Arguments, returned: list[Tensor]
    ) -> list[Tensor]:
        arguments.copy_inputs(values)
        self._prepare(arguments, returned, 0)
        self.synchronize()
        results = results_of(arguments, call())
        self.synchronize()
        return list(map(_snapshot, results))

    def _hurried(self, call: Callable[[], object], arguments: Arguments, returned: list[Tensor]) -> list[Tensor]:
        """The inputs are there only while the stream is at the call, so work that is out of order reads the decoy."""
        arguments.copy_inputs(self.decoy)
        self._prepare(arguments, returned, 1)
        self.synchronize()
        self.hold_stream()
        arguments.copy_inputs(self.values)
        results = list(map(_snapshot, results_of(arguments, call())))
        arguments.copy_inputs(self.decoy)
        self.synchronize()
        return results

    def _differ(self, found: list[Tensor], expected: list[Tensor]) -> bool:
        if _shapes(found) != _shapes(expected):
            return True
        return not all(map(same_bits, found, expected)) and self._agreement(found, expected)[0] > 0

    def _agreement(self, found: list[Tensor], expected: list[Tensor]) -> tuple[int, float, float]:
        parts = []
        for pair in zip(found, expected, strict=True):
            on_cpu = [tensor.cpu() for tensor in pair]
            a, b = ((tensor.data_ptr(), str(dtype_name(tensor.dtype))) for tensor in on_cpu)
            parts.append(_native.agreement(a, b, pair[0].numel(), self.atol, self.rtol))
        wrong, largest, ratios = zip(*parts, strict=True)
        return sum(wrong), max(largest), max(ratios)

    def judge(self, evidence: Mapping[str, Evidence], params: dict[str, int]) -> Iterator[ValidationResult]:
        """Compares each with the first that has no fault of its own."""
        if any(not (its.fault or its.constant) for its in evidence.values()):
            for its in evidence.values():
                if its.constant:
                    its.fault = "it gives the same result for other inputs: a cached one, or what was left in memory"
        shapes = {name: _shapes(its.results) for name, its in evidence.items() if not its.fault}
        for name, reason in misfits(shapes).items():
            evidence[name].fault = reason  # shapes may depend on the inputs' values
        reference = next((name for name, its in evidence.items() if not its.fault), None)
        for name, its in evidence.items():
            if its.fault:
                yield ValidationResult(name, name, False, params=params, reason=its.fault)
            elif reference and name != reference:
                wrong, largest, ratio = self._agreement(its.results, evidence[reference].results)
                total = sum(result.numel() for result in its.results)
                yield ValidationResult(reference, name, not wrong, largest, ratio, wrong, total, params)
