"""What a call leaves behind in its module and its arguments. A trace has no record of that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.calling import Convention
from fusible._torch.parts import Path, fill, find_tensors, fingerprint, keyed_parts, walk


class Contents:
    """Remembers what each container and object in a value holds."""

    def __init__(self, value: Any) -> None:
        found = ((path, holder, keyed_parts(holder)) for path, holder in walk(value))
        self._kept = [(path, holder, parts) for path, holder, parts in found if parts is not None]

    def changes(self) -> Iterator[tuple[Path, Any, dict[Any, Any], list[Any]]]:
        """Each holder that has changed: its path, itself, its old parts, and the keys that differ."""
        for path, holder, old in self._kept:
            new = keyed_parts(holder) or {}
            if keys := [key for key in old | new if old.get(key, self) is not new.get(key, self)]:
                yield path, holder, old, keys


@contextmanager
def undone(value: Any) -> Iterator[Contents]:
    """Whatever is assigned in the value meanwhile is put back."""
    contents = Contents(value)
    try:
        yield contents
    finally:
        for _, holder, old, _ in list(contents.changes()):
            fill(holder, old)


def attributes_of(module: torch.nn.Module) -> dict[str, Any]:
    return {name: vars(part) for name, part in module.named_modules()}


def assigned_names(attributes: Contents) -> list[str]:
    paths = ((*path, str(key)) for path, _, _, keys in attributes.changes() for key in keys)
    return [".".join(key for key in path if key not in ("", "_buffers", "_parameters")) for path in paths]


def find_updates(arguments: Contents, result: Any) -> list[tuple[Path, Path]]:
    """For each object of the arguments that got other tensors, as a cache does: its paths there and in the result."""
    places = {id(part): path for path, part in walk(result)}
    updates = []
    for path, holder, old, keys in arguments.changes():
        new = keyed_parts(holder) or {}
        if not find_tensors([new.get(key) for key in keys]):
            continue
        if id(holder) not in places:
            raise Error(f"the module stores a tensor in its argument '{'.'.join(path)}'; it must return that too")
        if old.keys() == new.keys() and find_tensors(old):
            updates.append((path, places[id(holder)]))
    return updates


def refuse_state(
    module: torch.nn.Module, convention: Convention, tensors: Sequence[torch.Tensor], assigned: Sequence[str]
) -> None:
    """What a module assigns may be a cache or a record, and harmless. Only running it tells that from a state."""

    def call(change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        args, kwargs = convention.build([change(tensor) for tensor in tensors])
        with undone((args, kwargs)):
            return fingerprint(module(*args, **kwargs))

    def after(*earlier: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        with torch.no_grad(), undone(attributes_of(module)):
            return [call(change) for change in (*earlier, torch.clone)][-1]

    if after() != after(lambda x: x / 2 + 0.25 if x.is_floating_point() else x.clone()):
        raise Error(
            f"the module keeps a state in {list(assigned)} from call to call, which an engine cannot; "
            "take it as an argument and return the new one"
        )
