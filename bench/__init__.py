"""Kiln's figures, each measured beside its peer. Run `python -m bench --help`."""
