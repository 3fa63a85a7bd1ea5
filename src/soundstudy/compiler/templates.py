"""Renders the Jinja templates under firmware/."""

import functools
import math
import re
import textwrap
from typing import Any

import jinja2
import numpy as np

from soundstudy.locations import shipped

_COMMENT_STRING_OR_NAME = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\])*"|\b[A-Z]\w*', re.DOTALL)


def render(path: str, **values: Any) -> str:
    return _environment().get_template(path).render(**values)


def render_prefixed(path: str, macro_prefix: str, **values: Any) -> str:
    """Renders C, and puts a prefix on every macro that it defines.

    SDKs define names such as KERNEL too. The templates keep the short names, to be easier to read.
    """
    text = render(path, **values)
    macros = set(re.findall(r"^#define (\w+)", text, re.MULTILINE))

    def prefixed(token: re.Match[str]) -> str:
        return f"{macro_prefix.upper()}_{token[0]}" if token[0] in macros else token[0]

    return _COMMENT_STRING_OR_NAME.sub(prefixed, text)


def _literal(number: float) -> str:
    return f"{float(number).hex()}f" if isinstance(number, float) else str(number)


def _initialiser(values: Any) -> str:
    """Returns an array's elements as exact C literals, in indented lines."""
    array = np.asarray(values).ravel()
    words = array.tolist()
    if array.dtype == np.float32:
        items = [f"{word:.8e}f," for word in words]
    else:
        items = [f"{word:#x}," if array.dtype == np.uint32 else f"{word}," for word in words]
    per_line = 16 if array.itemsize == 1 else 6
    lines = (" ".join(items[at : at + per_line]) for at in range(0, len(items), per_line))
    return textwrap.indent("\n".join(lines), "    ")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("firmware")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "literal": _literal,
        "initialiser": _initialiser,
        "c_type": lambda array: "float" if array.dtype == np.float32 else f"{array.dtype}_t",
        # Names come from the user's file, and must not end a comment or form a trigraph.
        "comment": lambda text: re.sub(r"[^\w ;:.,()'/-]", "_", text, flags=re.ASCII),
    }
    environment.tests["finite"] = math.isfinite
    return environment
