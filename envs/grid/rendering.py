"""Top-down images and floor plans of the grid mazes."""

import numpy as np

_TILE_PIXELS = 16
_ARROW_MARGIN_PIXELS = 2
_FLOOR_COLOR = (245, 245, 240)
_OCCLUDED_COLOR = (170, 170, 175)
_AGENT_COLOR = (240, 150, 20)
_CHANNEL_COLORS = np.array([(50, 50, 60), (40, 80, 230), (40, 180, 60), (0, 160, 160), (220, 40, 40)])


def render_tiles(
    features: np.ndarray, agent: tuple[int, int, int], is_occluded: np.ndarray | None = None
) -> np.ndarray:
    """Render tiles from above, as an RGB uint8 image.

    Args:
        features: One-hot tile features, shape [row, column, channel].
        agent: The agent's row, column and heading. It is drawn as an arrowhead.
        is_occluded: True for tiles to draw in gray, shape [row, column].
    """
    is_occupied = features.any(-1, keepdims=True)
    colors = np.where(is_occupied, features @ _CHANNEL_COLORS, _FLOOR_COLOR).astype(np.uint8)
    if is_occluded is not None:
        colors[is_occluded] = _OCCLUDED_COLOR
    image = colors.repeat(_TILE_PIXELS, axis=0).repeat(_TILE_PIXELS, axis=1)

    y, x = np.indices((_TILE_PIXELS, _TILE_PIXELS)) + 0.5
    distance_to_tip = _TILE_PIXELS - _ARROW_MARGIN_PIXELS - x
    east_arrow = (x > _ARROW_MARGIN_PIXELS) & (2 * abs(y - _TILE_PIXELS / 2) < distance_to_tip)
    row, column, heading = agent
    top, left = row * _TILE_PIXELS, column * _TILE_PIXELS
    agent_tile = image[top : top + _TILE_PIXELS, left : left + _TILE_PIXELS]
    agent_tile[np.rot90(east_arrow, heading)] = _AGENT_COLOR
    return image


def get_css_color(channel: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*_CHANNEL_COLORS[channel])


def extract_wall_segments(is_wall: np.ndarray) -> np.ndarray:
    """Return x1, y1, x2, y2 of each edge between a wall and another tile, shape [edge, 4], with y = -row."""
    row, column = np.nonzero(np.diff(is_wall, axis=0, prepend=True, append=True))
    horizontal = [column, -row, column + 1, -row]
    row, column = np.nonzero(np.diff(is_wall, axis=1, prepend=True, append=True))
    vertical = [column, -row, column, -1 - row]
    return np.hstack([horizontal, vertical]).T.astype(float)
