"""Choosing the build of PyTorch that a remote job installs, from the variants that its kernels are published in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NEWEST_CUDA = 129  # what Jobs' drivers are reported to run

_TORCH = re.compile(r"torch-?(stable-abi-?)?(\d)\.?(\d+)(?:-cxx\d\d)?")
_CUDA = re.compile(r"(?:^|-)cu(?:da)?-?(\d\d)\.?(\d)(?:-|$)")


@dataclass(frozen=True, order=True)
class Build:
    torch: tuple[int, int]
    cuda: int  # 128 for CUDA 12.8


_USUAL = Build((2, 11), 128)


def _serves(variant: str, build: Build) -> bool:
    torch, cuda = _TORCH.match(variant), _CUDA.search(variant)
    if not cuda:
        return variant in ("torch-cuda", "torch-universal")
    version = int(cuda[1] + cuda[2])
    if "x86_64-linux" not in variant or "cxx98" in variant or version // 10 != build.cuda // 10 or version > build.cuda:
        return False
    if not torch:
        return True  # it is not built against PyTorch
    built_for = int(torch[2]), int(torch[3])
    return build.torch >= built_for if torch[1] else build.torch == built_for


def choose(variants: Mapping[str, Sequence[str]], torch: str | None, cuda: str | None) -> Build:
    """The newest that every kernel has a variant for. `torch` ("2.9") and `cuda` ("cu128" or "12.8") override it."""
    builds = {_USUAL}
    for variant in (variant for its in variants.values() for variant in its):
        if (built := _TORCH.match(variant)) and (toolkit := _CUDA.search(variant)):
            builds.add(Build((int(built[2]), int(built[3])), int(toolkit[1] + toolkit[2])))
    if torch:
        if not (version := re.match(r"(\d+)\.(\d+)", torch)):
            raise ValueError(f"KB_REMOTE_TORCH must be a version such as 2.9, not {torch!r}")
        builds = {Build((int(version[1]), int(version[2])), build.cuda) for build in builds}
    if cuda:
        if not (version := re.fullmatch(r"(?:cu)?(\d\d)\.?(\d)", cuda)):
            raise ValueError(f"KB_REMOTE_TORCH_CUDA must be a version such as cu128, not {cuda!r}")
        builds = {Build(build.torch, int(version[1] + version[2])) for build in builds}
    fitting = [
        build
        for build in builds
        if (cuda or build.cuda <= NEWEST_CUDA)
        and all(any(_serves(variant, build) for variant in its) for its in variants.values())
    ]
    if not fitting and not (torch and cuda):
        listed = "; ".join(f"{name} has {', '.join(sorted(its)) or 'none'}" for name, its in variants.items())
        raise ValueError(f"no build of PyTorch for CUDA 12 has a variant of every kernel: {listed}")
    return max(fitting or builds)
