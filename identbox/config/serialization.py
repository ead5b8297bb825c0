"""Prepares a config's content for storing, with what only the parser knows: vectors and drawn values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from identbox.common import limits
from identbox.common.errors import Place, config_error
from identbox.config.nodes import Node
from identbox.config.parameters import mentioned_names
from identbox.rendering.scene import KeyPath
from identbox.scm.expression import expand_range
from identbox.scm.parser import Translator

# 'z0..z9 = expression' gives one variable its entry of a vector, when others in the range have been replaced.
_ENTRY = re.compile(r"\s*(\w+\d ?\.\. ?\w+\d)\s*=(?!=)\s*(.*)", re.DOTALL)


def split_entry(text: str) -> tuple[str, str]:
    """Split 'z0..z9 = expression' into the range and the expression. Other text has the range ''."""
    match = _ENTRY.fullmatch(text) if ".." in text[:200] else None
    return (match[1], match[2]) if match else ("", text)


def find_ranges(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and the range of each node whose key was written as a range."""
    if node.span:
        yield path, node.span
    children: Any = node.value.items() if isinstance(node.value, dict) else ()
    for key, child in enumerate(node.value) if isinstance(node.value, list) else children:
        yield from find_ranges(child, (*path, key))


def keep_ranges(content: dict[str, Any], vectors: Mapping[KeyPath, str]) -> None:
    """Put each vector's equation in `content` back under its range.

    `vectors` gives the range for the path of each variable.
    """
    for path, key in dict.fromkeys((path[:-1], key) for path, key in vectors.items()):
        section, names = _get_path(content, path), expand_range(key, Place(""))
        texts = {
            n: split_entry(str(section[n]["value"] if isinstance(section[n], dict) else section[n]))[1]
            for n in names
            if vectors.get((*path, n)) == key and n in section
        }
        has_conditions = any(isinstance(section[name], dict) for name in texts)
        if len(texts) == len(names) and len(set(texts.values())) == 1 and not has_conditions:
            entries = [(key, texts[n]) if n in texts else (n, text) for n, text in section.items()]
            section.clear()
            section.update(entries)
        else:
            for name, text in texts.items():
                _set_equation(section, name, f"{key} = {text}")


def inline_drawn_values(
    content: dict[str, Any], parsed: Mapping[KeyPath, Translator], parameters: Mapping[str, Any]
) -> None:
    """Replace in `content` all that was drawn once by numbers.

    An array that is too long for an expression stays a named parameter.
    """
    texts, needed = {}, set()
    for translator in dict.fromkeys(parsed.values()):
        texts[translator] = translator.inlined_text(with_parameters=True)
        if len(texts[translator]) > limits.EXPRESSION_CHARACTERS:
            texts[translator] = translator.inlined_text()
            needed |= mentioned_names(texts[translator])
        if len(texts[translator]) > limits.EXPRESSION_CHARACTERS:
            cause = f"written out, this passes the limit of {limits.EXPRESSION_CHARACTERS:,} characters."
            raise config_error(
                translator.entries()[0].place, cause, "Move the array from once() to 'parameters'."
            )
    for path, translator in parsed.items():
        if texts[translator] != translator.text:
            owner = _get_path(content, path[:-2])
            if not isinstance(owner[path[-2]], dict):  # one `value` for all of an intervention's targets
                owner[path[-2]] = {p[-1]: texts[other] for p, other in parsed.items() if p[:-1] == path[:-1]}
            _set_equation(owner[path[-2]], path[-1], texts[translator])
    content["parameters"] = {name: value for name, value in parameters.items() if name in needed}
    for key in ("random_model", "parameter_seed", *(() if content["parameters"] else ("parameters",))):
        content.pop(key, None)


def mark_functions(content: dict[str, Any], marks: Mapping[KeyPath, str]) -> None:
    """Put a marker in `content` in place of each equation that is a Python function."""
    for path, mark in marks.items():
        _set_equation(_get_path(content, path[:-1]), path[-1], mark)


def _set_equation(section: Any, key: str | int, text: str) -> None:
    """Replace an equation. That of an intervention with `when` stands under its key `value`."""
    if isinstance(section, dict) and isinstance(section.get(key), dict):
        section, key = section[key], "value"
    section[key] = text


def _get_path(content: Any, path: KeyPath) -> Any:
    for key in path:
        content = content[key]
    return content
