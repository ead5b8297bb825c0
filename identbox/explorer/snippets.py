"""The text that the explorer copies: a `generate` command and a config that give the rows on the page."""

import json
import os
import re
import shlex
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from identbox.common.errors import IdentboxWarning
from identbox.config.loader import load_config
from identbox.config.overrides import Overrides
from identbox.explorer.config_source import SampledSource
from identbox.explorer.sources import Query
from identbox.explorer.watcher import LoadedSource

IS_WINDOWS = os.name == "nt"
# Words that need no quotes in cmd.exe or PowerShell.
_PLAIN = re.compile(r"--?[a-z][a-z-]*|\w[\w./:=+-]*", re.ASCII)
# PowerShell takes typographic quotes for plain ones.
_SINGLE_QUOTES, _DOUBLE_QUOTES = "'\u2018\u2019\u201a\u201b", '"\u201c\u201d\u201e'


def config_snippet(loaded: LoadedSource, query: Query, path: Path) -> str:
    """Return a complete config whose rows are those on the page."""
    source = loaded.source
    assert isinstance(source, SampledSource)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IdentboxWarning)
        config = load_config(path, _overrides_for(source, query, loaded.overrides))
    options = " ".join(_renderer_options(source))
    heading = f"# A complete config. Save it, and run: identbox generate --scm FILE {options}"
    # No file is inside os.devnull, so all paths are written as absolute paths.
    return f"{heading}\n{config.text_for(Path(os.devnull))}"


def command_snippets(loaded: LoadedSource, query: Query, reference: str) -> dict[str, str]:
    """Return, for each shell of this machine, the command whose dataset has the rows on the page."""
    source = loaded.source
    assert isinstance(source, SampledSource)
    overrides = _overrides_for(source, query, loaded.overrides)
    flags = {"-n": overrides.n, "--seed": overrides.seed, "--resolution": overrides.resolution}
    flags |= {"--hue-map": overrides.hue_map}
    options = [(flag, str(value)) for flag, value in flags.items() if value is not None]
    options += [("--set", text) for text in overrides.overrides or ()]
    options += [("--do", text) for text in overrides.do or ()]
    words = [word for option in options for word in option]
    if query.intervenes or query.seed is not None:
        # Give it its own name, so that it does not replace the factual dataset.
        words += ["-o", f"{source.config.name}_do_{zlib.crc32(json.dumps(words).encode()):08x}.h5"]
    return shell_commands(["identbox", "generate", "--scm", reference, *words, *_renderer_options(source)])


def shell_commands(words: Sequence[str]) -> dict[str, str]:
    """Return the quoted command line for each shell. On Windows, there is one entry if both shells agree."""
    if not IS_WINDOWS:
        return {"sh": shlex.join(words)}
    cmd, powershell = (" ".join(map(quote, words)) for quote in (_quote_for_cmd, _quote_for_powershell))
    return {"Windows": cmd} if cmd == powershell else {"PowerShell 7": powershell, "cmd.exe": cmd}


def _quote_for_cmd(word: str) -> str:
    """Quote a word. Only outside quotes can % be escaped, and a doubled quote keeps cmd.exe inside them."""
    if _PLAIN.fullmatch(word):
        return word
    # Backslashes count double before a quote.
    parts = (re.sub(r'(\\+)(?="|$)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts)


def _quote_for_powershell(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if not re.search(f"[$`{_DOUBLE_QUOTES}]", word):
        return f'"{word}"'
    return "'" + re.sub(f"([{_SINGLE_QUOTES}])", r"\1\1", word) + "'"


def _overrides_for(source: SampledSource, query: Query, given: Overrides) -> Overrides:
    """Return the command's own overrides, with the page's sliders and environment on top."""
    sets = [*(given.overrides or ())]
    do = [*(given.do or ())]
    for name, value in query.do.items():
        number = repr(value).removesuffix(".0")
        do.append(
            f"{name}={{value: {number}, when: {query.condition}}}" if query.condition else f"{name}={number}"
        )
    # Two `--do` for a variable are refused, but of two `--set` the later wins.
    if query.do.keys() & source.config.model.do.keys():
        pairs = (map(str.strip, text.split("=", 1)) for text in do)
        sets += [f"do.{name}={text if text.startswith('{') else _flow_yaml(text)}" for name, text in pairs]
        do = []
    if query.environment and re.fullmatch(r"[\w .+-]+", query.split) and ".." not in query.split:
        sets.append(f"splits.{query.split}.environments={_flow_yaml([query.environment])}")
    elif query.environment:  # the split's name cannot be part of a dotted key
        splits = dict(source.config.content["splits"])
        split = splits[query.split]
        split = split if isinstance(split, dict) else {"size": split}
        splits[query.split] = split | {"environments": [query.environment]}
        sets.append(f"splits={_flow_yaml(splits)}")
    return replace(given, do=do, overrides=sets)


def _renderer_options(source: SampledSource) -> list[str]:
    settings, words = source.settings, []
    if settings is None:
        return ["--latents-only"]
    if len(source.config.scene.backends) > 1:
        words += ["--renderer", settings.renderer]
    if settings.quality != "standard":
        words += ["--quality", settings.quality]
    return words


def _flow_yaml(value: object) -> str:
    """Return YAML on one line. Unlike JSON it has no double quotes, on which Windows' shells disagree."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow_yaml(key)}: {_flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow_yaml, value))}]"
    text = str(value).replace("\n", " ")
    is_plain = re.fullmatch(r"-?\w[\w.+-]*", text) and text.lower() != "null"
    return text if is_plain else "'" + text.replace("'", "''") + "'"
