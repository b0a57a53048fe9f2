"""Templates for the bodies of log records.

Most of a body is constant structure. Like a prepared statement, a template has that structure with
parameters in place of the recorded values, so that an encoder processes the structure only once.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter
from typing import Any


class Parameter(Enum):
    TEXT = auto()
    """Its argument is a string."""
    VALUE = auto()
    """Its argument is any JSON value."""


TEXT, VALUE = Parameter.TEXT, Parameter.VALUE

type _ValueBuilder = Callable[[Sequence[Any]], Any]


class BodyTemplate:
    """A JSON `structure` that contains `Parameter`s. Arguments are matched in document order."""

    def __init__(self, structure: Any) -> None:
        self.structure = structure
        self.parameters = list(list_parameters(structure))

    @cached_property
    def build_body(self) -> _ValueBuilder:
        """Takes the arguments, and returns the structure with each parameter replaced."""
        return _compile_builder(self.structure, iter(range(len(self.parameters))))


def list_parameters(structure: Any, depth: int = 0) -> Iterator[tuple[Parameter, int]]:
    """Yield each parameter in `structure`, with the number of containers that enclose it."""
    if isinstance(structure, Parameter):
        yield structure, depth
    elif isinstance(structure, dict | list):
        for child in structure.values() if isinstance(structure, dict) else structure:
            yield from list_parameters(child, depth + 1)


def _compile_builder(structure: Any, indexes: Iterator[int]) -> _ValueBuilder:
    if isinstance(structure, Parameter):
        return itemgetter(next(indexes))
    if isinstance(structure, dict):
        fields = [(key, _compile_builder(child, indexes)) for key, child in structure.items()]
        return lambda arguments: {key: build_child(arguments) for key, build_child in fields}
    if isinstance(structure, list):
        items = [_compile_builder(child, indexes) for child in structure]
        return lambda arguments: [build_child(arguments) for build_child in items]
    return lambda arguments: structure


WHOLE_BODY = BodyTemplate(VALUE)
"""Its one argument is the body."""
