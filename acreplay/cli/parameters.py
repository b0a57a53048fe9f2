"""Extends Typer with option groups, defaults from `Settings` and lazy validation."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import CallbackParam, Context, Option
from typer.core import TyperCommand

from acreplay.settings.variables import Settings


def create_setting_option(
    flag: str,
    variable: str,
    get_setting: Callable[[Settings], object],
    description: str,
    metavar: str | None = None,
) -> Any:
    """Return an option whose default is the result of `get_setting`, unless that is None.

    `variable` is only shown in the help. It is not parsed if the command line contains `flag`.
    """

    def apply_setting(context: Context, parameter: CallbackParam, value: object) -> object:
        if _is_default(context, parameter) and (setting := get_setting(Settings())) is not None:
            return setting
        return value

    description = f"{description} [env var: {variable}]"
    return Option(flag, metavar=metavar, description=description, callback=apply_setting)


def _is_default(context: Context, parameter: Any) -> bool:
    source = context.get_parameter_source(parameter.name)
    return source is not None and source.name == "DEFAULT"


class LazyValidationCommand(TyperCommand):
    """A command that leaves only invalid and unusual values to Typer's validation.

    Typer validates values with pydantic, whose import would add half to the run time of
    `acreplay FILE`. Defaults already have their type, and each command checks its paths.
    """

    def get_params(self, ctx: Any) -> list[Any]:
        return defer_validation(super().get_params(ctx))


def defer_validation(parameters: list[Any]) -> list[Any]:
    """Apply lazy validation to `parameters`, which must include the implicit `--help`."""
    for parameter in parameters:
        vars(parameter)["process_value"] = functools.partial(_process_value, parameter)
    return parameters


def _process_value(parameter: Any, context: Context, value: Any) -> Any:
    if parameter.required or not _is_default(context, parameter):
        descriptor = parameter.type_descriptor
        texts = value if descriptor.is_variadic else [value]
        items = [_convert_text(descriptor, text) for text in texts or ()]
        if not items or None in items:
            return type(parameter).process_value(parameter, context, value)
        value = items if descriptor.is_variadic else items[0]
    return parameter.callback(context, parameter, value) if parameter.callback else value


def _convert_text(descriptor: Any, text: object) -> object:
    """Return `text` as the parameter's item type, or None unless it is certainly valid."""
    if not isinstance(text, str):
        return None
    if descriptor.item_type is Path:
        return Path(text)
    if descriptor.item_type is str or text in (descriptor.choices or ()):
        return text if text.isprintable() else None
    if descriptor.item_type in (int, float):
        info = descriptor.parameter_info
        bounds = {"ge": info.min, "gt": info.gt, "le": info.max, "lt": info.lt}
        constraints = msgspec.Meta(**bounds)
        with suppress(ValueError):
            return msgspec.json.decode(text, type=Annotated[descriptor.item_type, constraints])
    return None


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` in which each dataclass parameter is replaced by its fields."""
    group_types: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            parameters += inspect.signature(group_types[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def invoke_command(**arguments: Any) -> None:
        for name, group_type in group_types.items():
            fields = dataclasses.fields(group_type)
            arguments[name] = group_type(**{f.name: arguments.pop(f.name) for f in fields})
        command(**arguments)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(invoke_command)["__signature__"] = inspect.Signature(parameters)
    invoke_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return invoke_command
