"""What `explain`, `profile`, `compare` and `verify` give."""

import json
from typing import Any

from fusible import _core
from fusible._arguments import Path, to_path


class Report:
    """`str` gives what the command prints."""

    def __init__(self, native: _core.Plan | _core.Comparison | _core.Verification) -> None:
        self._native = native

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        fields: dict[str, Any] = json.loads(self._native.to_json())
        return fields

    def save_html(self, path: Path) -> None:
        """Writes one web page that needs no other file."""
        _core.write_text(to_path(path), self._native.to_html())

    def __repr__(self) -> str:
        return self._native.to_text()


class Plan(Report):
    """What runs, at one set of input shapes. One from `profile` also has measured times."""

    _native: _core.Plan

    def save_trace(self, path: Path) -> None:
        """Writes a trace for Perfetto."""
        _core.write_text(to_path(path), self._native.to_trace())


class Comparison(Report):
    """Two plans side by side, and why one is slower."""

    @property
    def sentences(self) -> list[str]:
        return list(self.to_dict()["sentences"])


class Verification(Report):
    """An engine's outputs and steps beside the reference. It is true if it passed."""

    _native: _core.Verification

    @property
    def passed(self) -> bool:
        return self._native.passed

    def __bool__(self) -> bool:
        return self.passed
