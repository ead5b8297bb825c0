"""Layout of a causal graph as SVG, with causes on the left."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from identbox.dataset.metadata import Metadata
from identbox.reports.pages import render
from identbox.scm.graphs import separate_possible_edges
from identbox.scm.mechanisms import Graph, causal_order

# Sizes in pixels.
_BOX_HEIGHT, _ROW_HEIGHT, _COLUMN_GAP = 22, 31, 36
_CHARACTER_WIDTH, _PADDING, _MARGIN = 7, 14, 3
_MIN_WIDTH = 340
_MAX_NAME_LENGTH = 24


class _Box(NamedTuple):
    left: float
    top: float
    width: float


class _Edge(NamedTuple):
    parent: str
    child: str
    is_cut: bool
    is_possible: bool
    # SVG paths.
    line: str
    head: str


def graph_svg(
    graph: Graph, metadata: Metadata, original: Graph | None = None, is_step: bool = False
) -> Markup:
    """Return a drawing of a graph, to be placed inside a page.

    Hidden variables are dashed. Parents that are not in the graph, such as `prev.x`, are drawn too.
    Edges that only `original` has are drawn as cut. In the graph of a time step, the edges that a dynamics
    only declares are dashed.
    """
    graph, original = dict(graph), dict(original or graph)
    possible = _merge_joint_steps([graph, original], metadata) if is_step else {}
    parents = {name: list(dict.fromkeys([*graph[name], *original.get(name, ())])) for name in graph}
    external: Graph = {parent: [] for names in parents.values() for parent in names if parent not in graph}
    combined = external | parents
    try:
        boxes = _place_boxes(combined, combined)
    except ValueError:  # an environment that reverses an edge makes the combined graph cyclic
        boxes = _place_boxes(combined, external | graph)
    edges = [
        _Edge(
            parent,
            name,
            parent not in graph[name],
            parent in possible.get(name, ()),
            *_arrow_paths(boxes[parent], boxes[name]),
        )
        for name in graph
        for parent in parents[name]
    ]
    return render(
        "graph.svg",
        width=max(box.left + box.width for box in boxes.values()) + _MARGIN,
        height=round(max(box.top for box in boxes.values()) + _BOX_HEIGHT + 2 * _MARGIN),
        edges=edges,
        boxes=boxes,
        hidden=metadata.hidden_names,
        actions=metadata.action_names or (),
        joint=possible.keys() - (metadata.possible_edges or {}).keys(),
        box_height=_BOX_HEIGHT,
        max_name_length=_MAX_NAME_LENGTH,
    )


def count_drawn_edges(graph: Graph, metadata: Metadata, is_step: bool) -> int:
    """Return the number of arrows that `graph_svg` draws."""
    graph = dict(graph)
    if is_step:
        _merge_joint_steps([graph], metadata)
    return sum(map(len, graph.values()))


def _merge_joint_steps(graphs: Sequence[Graph], metadata: Metadata) -> Graph:
    """Lead the possible edges that several variables share through one node, and return all possible edges.

    This changes `graphs`. Two rigid bodies would otherwise need 700 arrows.
    """
    possible = dict(metadata.possible_edges or {})
    _, groups = separate_possible_edges(possible, possible)
    shared = [
        (parents, children) for parents, children in groups.items() if min(map(len, (parents, children))) > 2
    ]
    for number, (parents, children) in enumerate(shared, 1):
        node = f"({metadata.dynamics}{f' {number}' if len(shared) > 1 else ''})"
        possible |= {node: list(parents)} | {child: [node, *parents] for child in children}
        for graph in graphs:
            graph[node] = list(parents)
            for child in children:
                if set(parents) <= set(graph[child]):  # unless an intervention has cut them
                    graph[child] = [node, *(parent for parent in graph[child] if parent not in parents)]
    return possible


def _place_boxes(graph: Graph, acyclic: Graph) -> dict[str, _Box]:
    """Put each variable in the column of its depth in `acyclic`, and those without edges below the rest."""
    causes = {parent for parents in graph.values() for parent in parents}
    depth: dict[str, int] = {}
    for name in causal_order(acyclic):
        if graph[name] or name in causes:
            depth[name] = 1 + max((depth[parent] for parent in acyclic[name]), default=-1)
    boxes: dict[str, _Box] = {}
    row: dict[str, float] = {}
    left = _MARGIN
    for level in range(max(depth.values(), default=-1) + 1):
        names = [name for name in graph if depth.get(name) == level]
        # A variable goes to the mean row of its parents, or to the next free row below that.
        preferred = {n: sum(row[parent] for parent in acyclic[n]) / (len(acyclic[n]) or 1) for n in names}
        width, last_row = max(map(_box_width, names)), -1.0
        for name in sorted(names, key=preferred.__getitem__):
            row[name] = last_row = max(int(preferred[name]), last_row + 1)
            boxes[name] = _Box(left, _MARGIN + _ROW_HEIGHT * last_row, width)
        left += width + _COLUMN_GAP
    x, y = _MARGIN, _MARGIN + _ROW_HEIGHT * (max(row.values(), default=-1) + 1)
    for name in (name for name in graph if name not in depth):
        if x + _box_width(name) > max(left - _COLUMN_GAP, _MIN_WIDTH):
            x, y = _MARGIN, y + _ROW_HEIGHT
        boxes[name] = _Box(x, y, _box_width(name))
        x += _box_width(name) + _ROW_HEIGHT - _BOX_HEIGHT
    return boxes


def _box_width(name: str) -> int:
    return _CHARACTER_WIDTH * min(len(name), _MAX_NAME_LENGTH) + _PADDING


def _arrow_paths(parent: _Box, child: _Box) -> tuple[str, str]:
    """Return the SVG paths of an arrow's line and of its head."""
    x0, y0 = parent.left + parent.width, parent.top + _BOX_HEIGHT / 2
    x1, y1 = child.left - 6, child.top + _BOX_HEIGHT / 2
    route = f"C{x0 + 18},{y0} {x1 - 16},{y1} {x1},{y1}"
    if not 0 < x1 - x0 <= _COLUMN_GAP:  # a long arrow runs between two rows of boxes, not through them
        lane = y0 + (_ROW_HEIGHT / 2 if y1 >= y0 else -_ROW_HEIGHT / 2)
        route = f"C{x0 + 16},{y0} {x0 + 16},{lane} {x0 + 32},{lane} H{x1 - 28} "
        route += f"C{x1 - 14},{lane} {x1 - 14},{y1} {x1},{y1}"
    return f"M{x0},{y0} {route}", f"M{x1},{y1 - 3.5} l6,3.5 l-6,3.5 z"
