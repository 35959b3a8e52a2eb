"""What `explain`, `profile`, `compare` and `verify` give."""

import json
from typing import Any

from fusible import _core
from fusible._arguments import Path, to_path


class Report:
    """`str` gives what the command prints."""

    def __init__(self, native: _core.Plan) -> None:
        self._native = native

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        fields: dict[str, Any] = json.loads(self._native.to_json())
        return fields

    def __repr__(self) -> str:
        return self._native.to_text()


class Plan(Report):
    """What runs, at one set of input shapes. One from `profile` also has measured times."""

    _native: _core.Plan

    def save_trace(self, path: Path) -> None:
        """Writes a trace for Perfetto."""
        _core.write_text(to_path(path), self._native.to_trace())
