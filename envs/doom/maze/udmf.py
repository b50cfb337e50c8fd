"""Serializes layouts in the Universal Doom Map Format (UDMF). The engine builds the BSP nodes on load."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..wad import pack_wad
from .assets import (
    CEILING_HEIGHT,
    TORCH_THING_TYPES,
    TOWER_THING_TYPES,
    build_asset_lumps,
)
from .layouts import CELL_PITCH, CELL_WIDTH, HAZARD_RADIUS, Layout, Point

_SECTORS = "".join(
    f'sector{{texturefloor="{floor}";textureceiling="MZCEIL";heightceiling={CEILING_HEIGHT};lightlevel=255;}}'
    for floor in ("MZFLOOR", "MZHAZARD")
)
# The engine copies a sidedef for each linedef that uses it, so four are enough for any map.
_SIDEDEFS = (
    'sidedef{sector=0;texturemiddle="MZWALLX";}'
    'sidedef{sector=0;texturemiddle="MZWALLY";}'
    "sidedef{sector=1;}"
    "sidedef{sector=0;}"
)
_MAP_HEADER = f'namespace="zdoom";{_SECTORS}{_SIDEDEFS}'
_X_WALL_PROPERTIES = "sidefront=0;blocking=true;"
_Y_WALL_PROPERTIES = "sidefront=1;blocking=true;"
_HAZARD_EDGE_PROPERTIES = "sidefront=2;sideback=3;twosided=true;"
_PLAYER_START_THING_TYPE = 1
_COLOR_PAIRS = [(0, 0), (0, 1), (1, 0), (1, 1)]  # (torch, first tower)


class Linedef(NamedTuple):
    """A map line. Its front side is on the right, going from `start` to `end`."""

    start: Point
    end: Point
    properties: str


def format_map_name(layout_index: int) -> str:
    return f"MZ{layout_index}"


def get_skill_level(torch_color: int, first_tower_color: int) -> int:
    """Return the skill level, from 1 to 4, at which a map spawns objects with these colors.

    Things can be conditional on the skill level, so one map contains all four color pairs of a layout.
    """
    return 1 + _COLOR_PAIRS.index((torch_color, first_tower_color))


def build_maze_wad(layouts: Sequence[Layout], tics_per_step: int) -> bytes:
    """Return a WAD with the assets and one map per layout, named by `format_map_name`."""
    lumps = build_asset_lumps(tics_per_step)
    for index, layout in enumerate(layouts):
        lumps += [(format_map_name(index), b""), ("TEXTMAP", _serialize_layout(layout)), ("ENDMAP", b"")]
    return pack_wad(lumps)


@functools.lru_cache(maxsize=16384)
def _serialize_layout(layout: Layout) -> bytes:
    vertex_indices: dict[Point, int] = {}
    blocks = [_MAP_HEADER, *_iterate_things(layout)]
    for start, end, properties in (*iterate_wall_lines(layout.tiles), *_iterate_hazard_lines(layout)):
        start_index = vertex_indices.setdefault(start, len(vertex_indices))
        end_index = vertex_indices.setdefault(end, len(vertex_indices))
        blocks.append(f"linedef{{v1={start_index};v2={end_index};{properties}}}")
    blocks += [f"vertex{{x={x};y={y};}}" for x, y in vertex_indices]
    return "".join(blocks).encode()


def _format_thing(thing_type: int, position: Point, properties: str) -> str:
    return f"thing{{type={thing_type};x={position[0]};y={position[1]};single=true;{properties}}}"


def _iterate_things(layout: Layout) -> Iterator[str]:
    dx, dy = layout.start_direction
    start_degrees = round(math.degrees(math.atan2(dy, dx))) % 360
    yield _format_thing(_PLAYER_START_THING_TYPE, layout.start, f"angle={start_degrees};")
    for torch_color, first_tower_color in _COLOR_PAIRS:
        skill_flag = f"skill{get_skill_level(torch_color, first_tower_color)}=true;"
        if layout.torch:
            yield _format_thing(TORCH_THING_TYPES[torch_color], layout.torch, skill_flag)
        for tower_index, position in enumerate(layout.towers):
            yield _format_thing(TOWER_THING_TYPES[first_tower_color ^ tower_index], position, skill_flag)


def iterate_wall_lines(tiles: np.ndarray) -> Iterator[Linedef]:
    """Yield one line for each straight wall segment, with its front side toward the open tiles."""
    for x, start_y, end_y in _iterate_wall_segments(tiles):
        yield Linedef((x, start_y), (x, end_y), _Y_WALL_PROPERTIES)
    # Transposing mirrors the map, so these segments are reversed.
    for y, end_x, start_x in _iterate_wall_segments(tiles.T):
        yield Linedef((start_x, y), (end_x, y), _X_WALL_PROPERTIES)


def _iterate_wall_segments(tiles: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield (x, start_y, end_y) in map units for each wall parallel to the y axis."""
    half_thickness = (CELL_PITCH - CELL_WIDTH) // 2
    # The coordinate of each tile's lower edge. Odd tiles are cells, and even tiles are walls or doors.
    edges = [
        index // 2 * CELL_PITCH + (half_thickness if index % 2 else -half_thickness)
        for index in range(len(tiles) + 1)
    ]
    # Between x - 1 and x: 1 where only tile x is open, -1 where only tile x - 1 is, and 0 for no wall.
    for x, open_sides in enumerate(np.diff(tiles.astype(np.int8), axis=0).tolist(), start=1):
        start = 0
        for end in range(1, len(open_sides)):
            if open_sides[end] == open_sides[start]:
                continue
            if open_sides[start] > 0:
                yield edges[x], edges[start], edges[end]
            elif open_sides[start] < 0:
                yield edges[x], edges[end], edges[start]
            start = end


def _iterate_hazard_lines(layout: Layout) -> Iterator[Linedef]:
    for x, y in layout.hazards:
        min_x, max_x = x - HAZARD_RADIUS, x + HAZARD_RADIUS
        min_y, max_y = y - HAZARD_RADIUS, y + HAZARD_RADIUS
        corners = [(min_x, min_y), (min_x, max_y), (max_x, max_y), (max_x, min_y)]
        for index, corner in enumerate(corners):
            yield Linedef(corners[index - 1], corner, _HAZARD_EDGE_PROPERTIES)
