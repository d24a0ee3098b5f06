"""The operations' field tables, which the library keeps."""

from typing import Literal, NamedTuple

from kiln import _native


class Field(NamedTuple):
    name: str
    kind: Literal["input", "output", "real", "integer", "flag", "text", "handle"]
    optional: bool
    written: bool
    broadcasts: bool
    shape: tuple[tuple[str, bool], ...]  # each dimension's name, and whether it is a count of tokens or the like
    like: str | None  # the field that an output takes its dtype from by default
    dtype: str | None  # its default otherwise


TABLES = {operation: tuple(Field(*row) for row in rows) for operation, rows in _native.tables().items()}
