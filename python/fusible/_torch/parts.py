"""Python's containers and objects, seen alike: as parts under keys."""

import copyreg
import enum
from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

Path = tuple[str, ...]

SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_OPAQUE = SYMBOLIC | torch.Tensor | torch.nn.Module | enum.Enum | type | FunctionType | MethodType | ModuleType
_SIMPLE = frozenset({type(None), bool, int, float, str})
# Their objects are shared with the whole process, and change all the time.
_SERVICES = frozenset({"logging", "threading", "queue", "asyncio", "concurrent", "multiprocessing", "_io"})


def keyed_parts(value: Any) -> dict[Any, Any] | None:
    """The items of a container, or the attributes of an object such as a dataclass or a cache of keys and values."""
    if type(value) in _SIMPLE:
        return None
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, _OPAQUE) or type(value).__module__.partition(".")[0] in _SERVICES:
        return None
    slots = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    if not slots and not hasattr(value, "__dict__"):
        return None
    return dict(getattr(value, "__dict__", {})) | {name: getattr(value, name) for name in slots if hasattr(value, name)}


def parts_of(value: Any) -> dict[str, Any]:
    return {str(key): part for key, part in (keyed_parts(value) or {}).items()}


def fill(holder: Any, parts: Mapping[Any, Any]) -> None:
    """The inverse of `keyed_parts`."""
    if isinstance(holder, MutableSequence):
        holder.clear()
        holder.extend(parts.values())
    elif isinstance(holder, MutableMapping):
        holder.clear()
        holder.update(parts)
    else:
        getattr(holder, "__dict__", {}).clear()
        for name, part in parts.items():
            object.__setattr__(holder, name, part)


def follow(value: Any, path: Path) -> Any:
    """None where the path ends early."""
    for key in path:
        value = parts_of(value).get(key)
    return value


def walk(value: Any) -> Iterator[tuple[Path, Any]]:
    """Each object once, however they refer to each other."""
    seen: dict[int, Any] = {}
    pending: deque[tuple[Path, Any]] = deque([((), value)])
    while pending:
        path, part = pending.popleft()
        if id(part) not in seen:
            seen[id(part)] = part
            yield path, part
            pending.extend(((*path, key), x) for key, x in parts_of(part).items() if type(x) not in _SIMPLE)


def find_tensors(value: Any) -> list[torch.Tensor]:
    return [part for _, part in walk(value) if isinstance(part, torch.Tensor)]


def fingerprint(value: Any, outer: tuple[int, ...] = ()) -> Any:
    """Equal for equal values of the same types, and not changed by later edits."""
    if type(value) in _SIMPLE:
        return type(value), value if value == value else "nan"
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if id(value) in outer:
        return outer.index(id(value))
    if (parts := keyed_parts(value)) is None:
        return type(value), frozenset(value) if isinstance(value, set) else value
    return type(value), {key: fingerprint(part, (*outer, id(value))) for key, part in parts.items()}
