"""Write reference/api.md from the docstrings of facefront's public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent, fill
from typing import Any

import facefront

PAGE = Path(__file__).parent / "reference" / "api.md"
INTRODUCTION = """\
# Python reference

Every name here is imported from `facefront`. All other modules are private. `make docs` writes this
page from the docstrings, whose examples run as tests.
"""


def page() -> str:
    names = sorted(facefront.__all__, key=str.casefold)
    rows = [
        f"| [`{name}`](#{name.lower()}) | {_summary(getattr(facefront, name))} |" for name in names
    ]
    parts = [INTRODUCTION.strip(), "\n".join(["| Name | What it is |", "|---|---|", *rows])]
    for name in names:
        public = getattr(facefront, name)
        parts += [f"## {name}", *_entry(name, public)]
        for attribute, member in members(public):
            parts += [f"### {name}.{attribute}", *_entry(attribute, member)]
    return "\n\n".join(parts) + "\n"


def members(public: Any) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties that facefront itself gives a class."""
    found: dict[str, Any] = {}
    for base in getattr(public, "__mro__", ()):
        if base.__module__.startswith("facefront."):
            found |= {name: getattr(public, name) for name in vars(base) if name[0] != "_"}
    for name, member in sorted(found.items()):
        if name.endswith("_request"):  # scikit-learn adds these to every estimator
            continue
        if (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__:
            yield name, member


def _summary(public: Any) -> str:
    return " ".join(public.__doc__.split("\n\n")[0].split())


def _entry(name: str, public: Any) -> Iterator[str]:
    if call := _call(name, public):
        yield f"```py\n{call}\n```"
    text = inspect.cleandoc(public.__doc__).replace("``", "`")
    description, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    yield description.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title == "Examples":
            yield "```pycon\n" + re.sub(r" +# doctest:.*", "", body.strip()) + "\n```"
        else:
            yield body.strip() if title == "Notes" else "\n".join(_items(body))


def _call(name: str, public: Any) -> str | None:
    """The signature with defaults and without types, which the docstring gives in words."""
    is_plain_type = getattr(public, "_is_protocol", False) or public is facefront.InputError
    if is_plain_type or not callable(public):
        return None
    parameters = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(public).parameters.values()
        if one.name != "self"
    ]
    call = re.sub(r"<function (\S+) at \w+>", r"\1", f"{name}{inspect.Signature(parameters)}")
    return fill(call, 100, subsequent_indent="    ", break_on_hyphens=False)


def _items(section: str) -> Iterator[str]:
    """numpydoc's `name : type` lines and their indented text, as a list."""
    for head, body in re.findall(r"^(\S.*)\n?((?:(?: .*)?\n)*)", section + "\n", re.MULTILINE):
        name, _, kind = head.partition(" : ")
        term = f"`{name}` ({kind})" if kind else f"`{name}`"
        yield f"- {term}: {' '.join(dedent(body).split())}".removesuffix(": ")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
