"""The list of bundled configs.

They are known to be valid, so only their YAML is read. Loading them all would take ten times as long.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from identbox.config.lookup import bundled_configs, find_config

_GROUPS = {
    "published": "published",
    "papers": "experiment",
    "settings": "experiment",
    "family": "family",
    "worlds": "world",
}


@dataclass(frozen=True)
class Entry:
    """A bundled config, as `identbox list` shows it."""

    name: str
    group: str
    description: str
    rows: int


def catalogue() -> list[Entry]:
    """Return an entry for each bundled config."""
    return [
        Entry(
            name,
            _GROUPS.get(path.parent.name, "example"),
            read_description(path),
            sum(_read_summary(path)[1].values()),
        )
        for name, path in bundled_configs().items()
    ]


def read_description(path: Path) -> str:
    """Return the description of a bundled config or suite."""
    return _read_summary(path)[0]


@cache
def _read_summary(path: Path) -> tuple[str, dict[str, Any]]:
    """Return a config's description and the size of each split, following `extends`."""
    content: dict[str, Any] = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    base = content.get("extends")
    description, sizes = _read_summary(find_config(base, path.parent)) if base else ("", {})
    for name, split in content.get("splits", {}).items():
        sizes = sizes | {name: split.get("size", sizes.get(name)) if isinstance(split, dict) else split or 0}
    return content.get("description", description), sizes
