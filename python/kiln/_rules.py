"""How each operation meets autograd, autocast and symbolic shapes. Nothing here imports PyTorch.

An operation that has a NAME_backward in the library needs no code, since the two tables say it all. A field of the
backward operation gets the forward field of its name; an input grad_Y gets the gradient of the output Y; and an output
grad_X is the gradient of the input X. An operation that departs from this overrides a part of Rule.

An eager call skips keep() and save() if one with the same shapes, strides, dtypes and scalars has been through them, so
what they do must follow from those alone.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from kiln._arrays import Fields, dtype_name
from kiln._call import Options, run
from kiln._tables import TABLES


class Rule:
    autocast: tuple[str, ...] = ()  # the inputs that autocast converts to its dtype
    inputs: tuple[str, ...] = ()  # those that can be given a gradient; by default, as the tables say
    outputs: tuple[str, ...] = ()  # those that pass a gradient back; likewise

    def __init__(self, operation: str) -> None:
        table, self.backward_operation = TABLES[operation], f"{operation}_backward"
        backward = TABLES.get(self.backward_operation, ())
        paired = [field for field in table if any(other.name == f"grad_{field.name}" for other in backward)]
        self.inputs = self.inputs or tuple(field.name for field in paired if field.kind == "input")
        self.outputs = self.outputs or tuple(field.name for field in paired if field.kind == "output")
        self.written = tuple(field.name for field in table if field.written)
        shared = [field for field in table if any(other.name == field.name for other in backward)]
        self._shared = tuple(field.name for field in shared)
        kept = (field for field in shared if field.kind == "output" and field.optional)
        self._kept = tuple((field.name, field.like, field.dtype) for field in kept)

    def keep(self, fields: Fields) -> None:
        """Before a forward call that needs a gradient: asks for the optional outputs that the backward one reads."""
        for name, like, dtype in self._kept:
            if fields.get(name) is None:
                fields[name] = dtype_name(fields[like].dtype) if like else dtype

    def save(self, fields: Fields) -> Fields:
        """After it: a new dict of the tensors and other values that backward() needs."""
        return {name: fields.get(name) for name in self._shared}

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        """The gradients of the inputs, by their names.

        `grads` has those of the outputs that got one, and is not empty. `wanted` has the name of the dtype of each
        input that needs one. `options` are the forward call's.
        """
        fields = saved | {f"grad_{name}": value for name, value in (grads | wanted).items()}
        run(self.backward_operation, next(iter(grads.values())), fields, options)
        return {name: fields[f"grad_{name}"] for name in wanted}

    def derive(self, fields: Fields, sizes: dict[str, Any]) -> None:
        """Adds to `sizes`, which may be symbolic, the dimensions that only outputs have.

        Without this the library works them out, and compiled code is specialised on the sizes they may follow from.
        """


RULES = {operation: Rule(operation) for operation in TABLES}

_R = TypeVar("_R", bound=type[Rule])


def rule_of(*operations: str) -> Callable[[_R], _R]:
    """Makes a subclass the rule of these operations."""

    def register(rule: _R) -> _R:
        RULES.update({operation: rule(operation) for operation in operations})
        return rule

    return register


def with_rule(options: Options, rule: Rule) -> Options:
    """Options under which an eager call follows this rule, rather than its operation's."""
    return cast(Options, {**options, "_rule": rule})
