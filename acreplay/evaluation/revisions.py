"""Hashes the code and the values that an evaluator function depends on.

The traversal follows globals, closures, defaults and attributes through the user's own code. An
installed library contributes only names, the files of its functions and its objects' configuration.
"""

import dis
import hashlib
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

_SCALAR_TYPES = (str, bytes, int, float, complex, type(None))
_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    f"{Path(__file__).parent.parent}{os.sep}",
    "<frozen",
)
_IGNORED_ATTRIBUTES = re.compile(r"__\w+__|_abc_impl")
_OBJECT_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def is_user_file(filename: str | None) -> bool:
    if not filename or filename.startswith(_LIBRARY_DIRECTORIES):
        return False
    return "site-packages" not in Path(filename).parts


def _is_user_module(name: str) -> bool:
    if name == "__main__" or name not in sys.modules:
        return True
    attributes = vars(sys.modules[name])  # A namespace package has only a `__path__`.
    return any(map(is_user_file, [attributes.get("__file__"), *attributes.get("__path__", ())]))


def compute_revision(function: object) -> str:
    digest = hashlib.sha256()
    indexes_by_id: dict[int, int] = {}
    values = [function]  # It keeps each value alive, so that no id is reused.
    for value in values:
        if isinstance(value, _SCALAR_TYPES):
            text = repr(value)
        elif id(value) in indexes_by_id and not isinstance(value, tuple | frozenset):
            text = f"reference {indexes_by_id[id(value)]}"
        else:
            if not isinstance(value, tuple | frozenset):  # The compiler may share constants.
                indexes_by_id[id(value)] = len(indexes_by_id)
            previous_count = len(values)
            with suppress(Exception):  # A proxy object can raise on any access.
                values.extend(_list_dependencies(value))
            text = f"{type(value).__name__} {len(values) - previous_count}"
        digest.update(text.encode(errors="replace") + b"\0")
    return digest.hexdigest()


def _list_dependencies(value: object) -> Iterable[object]:
    match value:
        case dict():
            return [item for pair in value.items() for item in pair]
        case list() | tuple():
            return value
        case set() | frozenset():
            return sorted(map(compute_revision, value))
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        case FunctionType():
            return _iter_function_dependencies(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case re.Pattern():
            return [value.pattern, value.flags]
        case ModuleType():
            is_user_module = _is_user_module(value.__name__)
            return _list_attributes(value) if is_user_module else [value.__name__]
        case type() if _is_user_module(value.__module__):
            return [value.__bases__, *_list_attributes(value)]
        case type():
            return [value.__module__, value.__qualname__]
    return _iter_object_dependencies(value)


def _list_attributes(owner: object) -> list[object]:
    return [
        (name, value)
        for name, value in getattr(owner, "__dict__", {}).items()
        if isinstance(value, FunctionType) or not _IGNORED_ATTRIBUTES.fullmatch(name)
    ]


def _iter_object_dependencies(value: object) -> Iterator[object]:
    yield type(value)
    if hasattr(value, "__wrapped__"):  # Such as a static method, or `functools.cache`.
        yield value.__wrapped__
    elif _is_user_module(type(value).__module__):
        yield from _list_attributes(value)
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        yield [getattr(value, name, None) for name in slots if not name.startswith("__")]
    else:
        yield _OBJECT_ADDRESS.sub("", repr(value))
        yield [
            (name, item)
            for name, item in getattr(value, "__dict__", {}).items()
            if not name.startswith("_") and isinstance(item, (*_SCALAR_TYPES, FunctionType))
        ]


def _iter_function_dependencies(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is unassigned.
            yield cell.cell_contents
    if not is_user_file(function.__code__.co_filename):
        yield function.__module__, function.__qualname__
        with suppress(OSError):  # The evaluator itself may be in an installed package.
            yield hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).digest()
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield function.__globals__.get(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                yield _read_user_sources(instruction.argval)
                yield _read_user_sources(function.__globals__.get("__package__") or "")


def _read_user_sources(module_name: str) -> list[bytes]:
    """Return the source files of the user's module or package, without importing it."""
    spec = PathFinder.find_spec(module_name.partition(".")[0]) if module_name else None
    if spec is None:
        return []
    directories = filter(is_user_file, spec.submodule_search_locations or ())
    paths = sorted(path for directory in directories for path in Path(directory).rglob("*.py"))
    if spec.origin and is_user_file(spec.origin):
        paths.append(Path(spec.origin))
    return [path.read_bytes() for path in paths]
