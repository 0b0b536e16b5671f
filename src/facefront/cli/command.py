"""Deriving a Typer command's arguments and flags from an options dataclass."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from facefront.base.options import Option, declared_options


def command_for(options_type: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each field of `options_type`, and pass their values as keywords.

    The decorated function takes ``**options``. Its named parameters become further flags.
    """
    declared = [pair for pair in declared_options(options_type) if not pair[1].python_only]
    flags = {parameter.name: _flag(parameter, option) for parameter, option in declared}

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        """Wrap `function` in a Typer command that has the derived flags."""

        @wraps(function)
        def command(*arguments: Any, **keywords: Any) -> None:
            """Convert the flags' values to the options' values, and call the function."""
            # Typer passes every keyword, but `demo` calls commands as plain functions.
            values = defaults | dict(zip(flags, arguments, strict=False)) | keywords
            for parameter, option in declared:
                name = parameter.name
                if parameter.default is True:
                    values[name] = not values[name]
                elif option.parse is not None:
                    values[name] = _parse(
                        values[name], option.parse, parameter.default, flags[name]
                    )
            function(**values)

        own = [p for p in signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        derived = [_typer_parameter(parameter, option, flags) for parameter, option in declared]
        defaults = {p.name: p.default for p in derived if p.default is not Parameter.empty}
        parameters = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in derived + own]
        vars(command)["__signature__"] = Signature(parameters)
        return command

    return decorate


def _flag(parameter: Parameter, option: Option) -> str:
    """Return the option's flag, or its placeholder if it is positional."""
    if option.positional:
        return option.metavar or parameter.name.upper()
    prefix = "--no-" if parameter.default is True else "--"
    return option.flag or prefix + parameter.name.lower().replace("_", "-")


def _parse(value: Any, parse: Callable[[Any], Any], default: Any, flag: str) -> Any:
    """Convert a flag's value with `parse`, or return `default` if the flag was not given."""
    try:
        return default if value is None else parse(value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _typer_parameter(parameter: Parameter, option: Option, flags: dict[str, str]) -> Parameter:
    """Annotate a parameter for Typer. In its help, flags replace the names of other options."""
    text = re.sub(r"`+([^`]+)`+", lambda name: flags.get(name[1], name[1]), option.help)
    flag, default = flags[parameter.name], parameter.default
    if option.positional:
        info = typer.Argument(metavar=flag, help=text)
    else:
        info = typer.Option(flag, metavar=option.metavar, help=text, min=option.min, max=option.max)
    if option.required:
        default = Parameter.empty
    elif default is True:
        default = False  # the flag is --no-NAME
    elif option.parse is not None and default is not Parameter.empty:
        default = None
    annotation = Annotated[option.cli_type or parameter.annotation, info]  # type: ignore[valid-type]
    return parameter.replace(annotation=annotation, default=default)
