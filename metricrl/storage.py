"""What a pickle holds: a numbered format, and plain arrays in place of our classes."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from sklearn.base import BaseEstimator

State: TypeAlias = dict[str, Any]
Part = TypeVar("Part", bound=Callable[..., Any])

FORMAT = 6  # formats 1 and 2 carried no number

#: Modules that are gone, and that old pickles name.
OLD_MODULES = """
    _released baselines bellman distractors increments tasks metric.ridge
    control.distractors control.landmark_observation control.learner control.log
    control.observation control.regression control.settings logs.encoder
    policy.least_squares policy.neighbors policy.robust policy.value
""".split()  # noqa: SIM905

_parts: dict[str, Callable[..., Any]] = {}


def stored(name: str) -> Callable[[Part], Part]:
    """Let a named tuple be pickled as a dict, under a name that outlives the class."""

    def register(part: Part) -> Part:
        _parts[name] = part
        return part

    return register


def _to_plain(value: Any) -> object:
    name = next((name for name, part in _parts.items() if type(value) is part), None)
    if name is None:
        return value
    return {"_part": name} | {k: _to_plain(v) for k, v in value._asdict().items()}


def _from_plain(value: object) -> object:
    if not (isinstance(value, dict) and "_part" in value):
        return value
    fields = {key: _from_plain(field) for key, field in value.items()}
    name = str(fields.pop("_part"))
    if name not in _parts:
        old_pickles()  # which registers the parts that are gone
    return _parts[name](**fields)


class StoredEstimator(BaseEstimator):
    """An estimator whose pickle names no private class, so that they may all change."""

    def __getstate__(self) -> State:
        state = super().__getstate__()
        return {key: _to_plain(v) for key, v in state.items()} | {"_format": FORMAT}

    def __setstate__(self, state: State) -> None:
        found = state.get("_format", 2)
        if found > FORMAT:
            raise ValueError(
                f"This pickle has format {found}, and this version of metricrl reads "
                f"up to {FORMAT}. Open it with a later one."
            )
        state = {k: _from_plain(v) for k, v in state.items() if k != "_format"}
        if found < FORMAT:
            state = old_pickles().upgrade(self, found, state)
        super().__setstate__(state)


def old_pickles() -> ModuleType:
    """Load what opens the pickles of earlier releases. Nothing else needs it."""
    return import_module("metricrl.old_pickles")


class OldModules(MetaPathFinder, Loader):
    """Answer pickle's import of one of `OLD_MODULES`, which precedes `__setstate__`."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        """Claim the name, if it is one of those."""
        package, _dot, path = name.partition(".")
        ours = package == "metricrl" and path in OLD_MODULES
        return ModuleSpec(name, self) if ours else None

    def exec_module(self, module: ModuleType) -> None:
        """Give the module the classes that were pickled from it, and nothing else."""
        vars(module).update(old_pickles().classes_of(module.__name__))


sys.meta_path.append(OldModules())
