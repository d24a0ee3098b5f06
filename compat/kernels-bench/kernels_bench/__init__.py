"""Puts kiln.bench in this module's place."""

from kiln.bench import _compatibility

_compatibility.install()
