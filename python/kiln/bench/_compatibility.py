"""kiln.bench under kernels-bench's names."""

import sys
from types import ModuleType

import kiln
import kiln.bench

NAME = "kernels_bench"
_SUBMODULES = ("bench", "device", "display", "runner", "runtime", "spec", "validate")


def install() -> None:
    """From now on, in this process, `import kernels_bench` gives Kiln's classes."""
    names = {name: getattr(kiln.bench, name) for name in kiln.bench.__all__}
    names |= {"__all__": kiln.bench.__all__, "__version__": kiln.__version__}
    sys.modules[NAME] = package = ModuleType(NAME, kiln.bench.__doc__)
    vars(package).update(names, __path__=[])
    for name in _SUBMODULES:
        sys.modules[f"{NAME}.{name}"] = vars(package)[name] = module = ModuleType(f"{NAME}.{name}")
        vars(module).update(names)
