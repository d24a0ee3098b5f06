"""Where pip puts NVRTC."""

import importlib.util
import os

_WHEELS = (("cu13", "libnvrtc.so.13"), ("cuda_nvrtc", "libnvrtc.so.12"))


def wheel_folders() -> list[str]:
    """The folders of the installed NVRTC wheels, newest first."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    files = (os.path.join(root, package, "lib", name) for package, name in _WHEELS for root in roots)
    return [os.path.dirname(file) for file in files if os.path.exists(file)]
