"""The dataset card of an export, in Markdown."""

import re
from collections.abc import Iterable, Sequence

from identbox.common.cameras import find_cameras
from identbox.common.citations import SPARSE_PERTURBATIONS
from identbox.dataset.metadata import Graph, Metadata, describe_actions, possible_edges_note
from identbox.exchange.formats.base import Format
from identbox.exchange.formats.manifest import (
    CONFIG_NAME,
    MANIFEST_NAME,
    view_folder,
)
from identbox.exchange.formats.publication import Publication
from identbox.rendering.scene import scene_class_or_base
from identbox.reports.tables import Table, escape_markdown
from identbox.scm.graphs import separate_possible_edges
from identbox.version import __version__

_CAMERA_CONVENTION = (
    "Each image has a 4 × 4 pose, from the camera's axes to the scene's, where z is up. The camera's axes "
    "are OpenCV's: x right, y down, z forward. Depth is z, in scene units, and 0 where there is no surface. "
    "The pixel in column u and row v, counted from 0, shows the point "
    "`pose @ [*(depth * inv(K) @ [u, v, 1]), 1]`."
)


def dataset_card(format: Format) -> str:
    """Return the README.md of an export."""
    manifest, metadata = format.manifest, format.manifest.metadata
    sections = {
        "Splits": _table(
            ("split", "folder", "rows"),
            ((s, manifest.folder(s), f"{a['latents'][0][0]:,}") for s, a in manifest.layout.items()),
        ),
        "Views": _views(metadata),
        "Factors": _factors(format),
        "Modalities": "\n".join(
            "- " + escape_markdown(f"{name}: {one['type']} of {', '.join(one['inputs'])}")
            for name, one in (metadata.modalities or {}).items()
        ),
        "Camera": _cameras(format),
        "Hidden variables": _numbered("column", metadata.hidden_names),
        "Steps": _steps(metadata),
        "Environments": _numbered("number", metadata.environment_names),
        "Graph": _graphs(metadata),
        "Files": _files(format),
        "Versions": _versions(metadata, manifest.publication),
        "Config": metadata.config and f"Also in `{CONFIG_NAME}`.\n\n{_fenced(metadata.config, 'yaml')}",
        "Citations": "\n".join(
            f"- {escape_markdown(citation)}" for citation in _citations(metadata, manifest.publication)
        ),
    }
    parts = [format.front_matter(), "# Dataset card", escape_markdown(metadata.description)]
    parts += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join(filter(None, parts)) + "\n"


def _views(metadata: Metadata) -> str:
    materials = dict(enumerate(metadata.view_materials))
    rows = (
        (view_folder(view), name, materials.get(view, "")) for view, name in enumerate(metadata.view_names)
    )
    return _table(("label", "view", "material"), rows)


def _steps(metadata: Metadata) -> str:
    """Describe the actions, the outcomes and the dynamics of a sequence."""
    parts = []
    if metadata.step_arrays:
        names = escape_markdown(", ".join(metadata.step_arrays))
        parts.append(f"In {names}, entry *t* is what led to step *t*, so it is 0 at step 0.")
    if actions := metadata.actions:
        values = describe_actions(actions)
        rows = ((column, name, values[name], actions[name]["policy"]) for column, name in enumerate(actions))
        parts.append(_table(("column", "action", "values", "policy"), rows))
    facts = {
        "reward": metadata.reward,
        "terminated": metadata.terminated,
        "dynamics": metadata.dynamics and f"{metadata.dynamics}, version {metadata.dynamics_version}",
        "steps a second": metadata.fps and f"{metadata.fps:g}",
    }
    parts.append("\n".join(f"- {name}: {escape_markdown(text)}" for name, text in facts.items() if text))
    if metadata.terminated:
        parts.append("After its end, a sequence holds its last state, with no action and no reward.")
    return "\n\n".join(filter(None, parts))


def _cameras(format: Format) -> str:
    stored = format.manifest.metadata.scene_arrays or {}
    rows = [
        (camera.depth, camera.pose, stored[camera.intrinsics].tolist())
        for camera in find_cameras(format.manifest.arrays)
        if camera.intrinsics in stored
    ]
    return f"{_table(('depth', 'pose', 'intrinsics K'), rows)}\n\n{_CAMERA_CONVENTION}" if rows else ""


def _numbered(title: str, names: Sequence[str]) -> str:
    return _table((title, "name"), enumerate(names)) if names else ""


def _factors(format: Format) -> str:
    metadata = format.manifest.metadata

    def notes(name: str) -> str:
        if name not in metadata.factor_names:
            return "not a factor here: always 0"
        kinds = ", ".join(
            f"{n} is {kind}" for n, kind in enumerate(metadata.categorical_factors.get(name, ()))
        )
        blocks = [f"in block {block}" for block, members in metadata.blocks.items() if name in members]
        circular = "circular" if name in metadata.circular_factors else ""
        return "; ".join(filter(None, [circular, kinds, *blocks]))

    files = format.factor_columns()
    rows = ((file, at, name, notes(name)) for file, names in files.items() for at, name in enumerate(names))
    return _table(("in", "column", "factor", "notes"), rows)


def _graphs(metadata: Metadata) -> str:
    known, possible = separate_possible_edges(metadata.transition_graph or {}, metadata.possible_edges)
    graphs: dict[str, Graph] = {"Within a view": metadata.graph, "From step to step": known}
    if possible:
        title = f"{possible_edges_note(metadata.dynamics)} Possible edges from step to step"
        graphs[title] = {", ".join(children): list(parents) for parents, children in possible.items()}
        if not any(known.values()):
            del graphs["From step to step"]
    graphs |= {
        f"In environment {e}": graph
        for e, graph in metadata.environment_graphs.items()
        if graph != metadata.graph
    }
    paragraphs = []
    for title, graph in graphs.items():
        if graph:
            edges = [
                f"- {escape_markdown(', '.join(parents))} → {escape_markdown(name)}"
                for name, parents in graph.items()
                if parents
            ]
            paragraphs.append(
                f"{escape_markdown(title)}:" + ("\n\n" + "\n".join(edges) if edges else " no edges.")
            )
    return "\n\n".join(paragraphs)


def _files(format: Format) -> str:
    needed = ((path, "a file that the config needs") for path in format.manifest.files.values())
    manifest = MANIFEST_NAME, "the manifest: names, shapes, checksums and all attributes of the HDF5 file"
    return _table(("path", "content"), [*format.describe_files(), *needed, manifest])


def _versions(metadata: Metadata, publication: Publication) -> str:
    renderer = filter(None, (metadata.renderer, metadata.renderer_version, metadata.quality, metadata.device))
    facts = {
        "origin": metadata.origin,
        "licence": metadata.licence,
        "creators": "; ".join([*publication.creators, *publication.organisations]) or None,
        "web page": publication.url,
        "published": publication.date,
        "dataset version": publication.version,
        "scene": metadata.scene,
        "renderer": ", ".join(renderer),
        "seed": metadata.seed,
        "written by": f"identbox {metadata.identbox_version}",
        "exported by": f"identbox {__version__}",
        "fingerprint": metadata.fingerprint,
        "simulation digest": metadata.simulation_digest,
    }
    return _table(("fact", "value"), ((name, value) for name, value in facts.items() if value is not None))


def _citations(metadata: Metadata, publication: Publication) -> list[str]:
    perturbations = SPARSE_PERTURBATIONS if metadata.offset_expressions else None
    citations = [
        publication.citation,
        metadata.citation,
        scene_class_or_base(metadata.scene).scene_traits.citation,
        perturbations,
    ]
    return list(dict.fromkeys(filter(None, citations)))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return Table(header, list(rows)).to_markdown().rstrip("\n")


def _fenced(text: str, language: str) -> str:
    """Return text as a code block whose fence is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
