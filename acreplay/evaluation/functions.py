"""Loads evaluator functions, and derives each one's name and level from its signature."""

import hashlib
import importlib
import inspect
import pickle
import re
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from acreplay.errors import AcreplayError
from acreplay.evaluation.evaluators import Level
from acreplay.evaluation.revisions import compute_revision, is_user_file

type EvaluatorFunction = Callable[..., Any]

_LEVELS_BY_PARAMETER_NAME: dict[str, Level] = {
    "session": "SESSION",
    "turns": "SESSION",
    "tool_call": "TOOL_CALL",
    "tool": "TOOL_CALL",
    "call": "TOOL_CALL",
}
_LEVELS_BY_ANNOTATION_PATTERN: dict[str, Level] = {
    r"\[(\w+\.)*Turn\b": "SESSION",
    r"\bToolCall$": "TOOL_CALL",
    r"\bTurn$": "TRACE",
}
_GROUND_TRUTH_PARAMETERS: dict[Level, tuple[str, ...]] = {
    "SESSION": ("assertions", "expected_trajectory"),
    "TRACE": ("expected_response",),
    "TOOL_CALL": (),
}
_initial_revisions: dict[str, str] = {}
"""Maps a function's revision after a run to the one before it. See `ignore_state_changes`."""


@dataclass(frozen=True)
class FunctionEvaluator:
    id: str
    level: Level
    revision: str
    function: EvaluatorFunction
    ground_truth_parameters: dict[str, bool]
    """Whether each ground truth parameter of `function` is required."""

    @classmethod
    def from_function(cls, function: EvaluatorFunction) -> FunctionEvaluator:
        name = _get_function_name(function)
        try:
            signature = inspect.signature(function, annotation_format=Format.STRING)
            first, *others = signature.parameters.values()
            level = _get_level(first)
            ground_truth_parameters = {
                parameter.name: parameter.default is parameter.empty
                for parameter in others
                if parameter.name in _GROUND_TRUTH_PARAMETERS[level]
            }
            signature.bind(None, **ground_truth_parameters)
        except TypeError, ValueError:
            raise AcreplayError(
                f"Evaluator {name} has an unsupported signature: expected (turn), (session), "
                "(tool_call), (turn, expected_response), (session, assertions) or "
                "(session, expected_trajectory). Give any other parameter a default."
            ) from None
        revision = compute_revision(function)
        revision = _initial_revisions.get(revision, revision)
        return cls(name, level, revision, function, ground_truth_parameters)

    def ignore_state_changes(self) -> None:
        """Keep the revision although the calls changed the function's state, such as a cache."""
        _initial_revisions[compute_revision(self.function)] = self.revision

    def serialize_for_workers(self) -> FunctionEvaluator:
        """Return a copy whose pickle contains the user's code, which workers need not have."""
        import cloudpickle  # type: ignore[import-untyped]

        registered_names = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType
            and module.__name__ == name
            and name not in registered_names
            and is_user_file(vars(module).get("__file__"))
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return replace(self, function=_PickledFunction(cloudpickle.dumps(self.function)))
        except Exception as error:
            raise AcreplayError(
                f"Evaluator {self.id} cannot be sent to the Dask workers: {error}. "
                "Create its clients and locks inside the function, or omit the scheduler."
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _PickledFunction:
    """Unpickles on the first call, so that a worker's missing library is a target's failure."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._function: EvaluatorFunction | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._function is None:
            self._function = pickle.loads(self._data)
        return self._function(*args, **kwargs)


def _get_function_name(function: EvaluatorFunction) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _get_function_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _get_level(parameter: inspect.Parameter) -> Level:
    for pattern, level in _LEVELS_BY_ANNOTATION_PATTERN.items():
        if re.search(pattern, str(parameter.annotation).strip("'\"")):
            return level
    return _LEVELS_BY_PARAMETER_NAME.get(parameter.name, "TRACE")


def is_function_reference(text: str) -> bool:
    return (":" in text or text.endswith(".py")) and not text.strip().startswith("arn:")


def format_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the innermost line of the user's code."""
    message = traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0]
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 1))
    for filename, line_number in reversed(frames):
        if is_user_file(filename):
            return f"{message.strip()} ({Path(filename).name}, line {line_number})"
    return message.strip()


class FunctionLoader:
    """Resolves `MODULE:FUNCTION` and `FILE.py:FUNCTION`. It executes each file once."""

    def __init__(self) -> None:
        self._modules_by_path: dict[Path, ModuleType] = {}

    def load_function(self, reference: str) -> EvaluatorFunction:
        location, _, name = reference.strip().rpartition(":")
        if not (location and name):
            raise AcreplayError(
                f"Invalid evaluator {reference!r}: expected MODULE:FUNCTION or FILE.py:FUNCTION."
            )
        try:
            function: EvaluatorFunction = attrgetter(name)(self._load_module(location))
        except (Exception, SystemExit) as error:
            raise AcreplayError(
                f"Cannot load evaluator {reference}: {format_exception(error)}. Check the code, "
                "the function's name, and that its module is in the current directory."
            ) from None
        if not callable(function):
            raise AcreplayError(
                f"Invalid evaluator {reference}: expected a function, "
                f"but it is of type {type(function).__name__}."
            )
        return function

    def _load_module(self, location: str) -> ModuleType:
        path = Path(f"{location.removesuffix('.py')}.py").expanduser().absolute()
        is_file = location.endswith(".py") or path.is_file()
        if (directory := str(path.parent)) not in sys.path:
            sys.path.insert(0, directory)
        if not is_file:
            return importlib.import_module(location)
        if path not in self._modules_by_path:
            # The bytecode cache would miss an edit of equal size within the same second.
            code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
            module = ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module
            exec(code, vars(module))
            self._modules_by_path[path] = module
        return self._modules_by_path[path]
