"""How calls choose their operators."""

import enum
import os

from kiln import _native


class TuneMode(str, enum.Enum):
    """What a call may do when no operator has been measured to be the fastest for it."""

    TUNED = "tuned"  # measure, for each new bucket of token counts
    RUNNING = "running"  # measure once, and borrow that winner for other token counts
    STATIC = "static"  # never measure: borrow a winner, or follow the cost model

    def __str__(self) -> str:
        return self.value


def set_num_sms(count: int) -> None:
    """Caps the SMs that persistent kernels and the cost model may count on, in whole clusters. 0 lifts the cap."""
    _native.set_num_sms(count)


def get_num_sms(device: int = 0) -> int:
    """The cap if there is one, and otherwise the GPU's count of SMs, or 0 if there is no such GPU."""
    return _native.get_num_sms(device)


def freeze() -> None:
    """Stops looking for winners that other processes publish, so that only measuring can change a choice."""
    _native.freeze()


def save_manifest(path: str | os.PathLike[str]) -> None:
    """Adds the GPU calls that this process has made to a manifest for `kiln tune`."""
    _native.save_manifest(os.fsencode(path))
