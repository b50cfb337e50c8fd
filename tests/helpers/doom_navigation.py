"""Scripted policies for the Doom mazes. They plan on the layout, and steer by the env's pose."""

import numpy as np
from memrl.envs.doom.maze.assets import STRIDE
from memrl.envs.doom.maze.layouts import CELL_PITCH, CELL_WIDTH, HAZARD_RADIUS
from memrl.envs.doom.maze.tasks import GOAL_RADIUS, HEADING_COUNT

LEFT, RIGHT, FORWARD = range(3)
GRID_SPACING = 8  # map units between the points of the planning grid
COLLISION_RADIUS = 16
_TURN_RADIANS = 2 * np.pi / HEADING_COUNT
_TURN_COST = 0.7  # in grid steps
_TASK_REWARD_THRESHOLD = 0.25  # above any step cost in the tests


def is_open_floor(layout, x, y):
    wall_thickness = CELL_PITCH - CELL_WIDTH

    def to_tile_index(coordinate):
        cell, offset = np.divmod(np.asarray(coordinate) + wall_thickness / 2, CELL_PITCH)
        return np.clip(2 * cell + (offset >= wall_thickness), 0, 2 * layout.size).astype(int)

    return layout.tiles[to_tile_index(x), to_tile_index(y)]


def compute_distance_field(layout, goal, avoid_hazards):
    """Return the path length in grid steps from each grid point to `goal`, around walls and other towers."""
    coordinates = np.arange(GRID_SPACING / 2, CELL_PITCH * layout.size, GRID_SPACING)
    x, y = np.meshgrid(coordinates, coordinates, indexing="ij")
    offsets = (-COLLISION_RADIUS, COLLISION_RADIUS)
    is_free = np.all([is_open_floor(layout, x + dx, y + dy) for dx in offsets for dy in offsets], 0)
    if avoid_hazards:
        for hazard_x, hazard_y in layout.hazards:
            is_free &= np.maximum(abs(x - hazard_x), abs(y - hazard_y)) > HAZARD_RADIUS + GRID_SPACING / 2
    if goal in layout.towers:
        for tower_x, tower_y in set(layout.towers) - {goal}:
            is_free &= np.hypot(x - tower_x, y - tower_y) > GOAL_RADIUS + GRID_SPACING
    distances = np.full(x.shape, np.inf)
    frontier = np.hypot(x - goal[0], y - goal[1]) < GRID_SPACING
    for distance in range(x.size):
        if not frontier.any():
            break
        distances[frontier] = distance
        is_free &= ~frontier
        neighbors = [np.roll(frontier, shift, axis) for shift in (-1, 1) for axis in (0, 1)]
        frontier = is_free & np.any(neighbors, 0)
    return distances


def navigate_to(env, steps, goal, avoid_hazards=True):
    """Step a single env toward `goal` until a task reward or the last step. Extend and return `steps`."""
    distances = compute_distance_field(env.episodes[0].layout, goal, avoid_hazards)
    turn_counts = np.array(sorted(range(-HEADING_COUNT // 2, HEADING_COUNT // 2), key=abs))
    lookaheads = np.linspace(STRIDE / 4, STRIDE, 4)
    while True:
        x, y, heading = steps[-1].pose[0]
        angles = heading + _TURN_RADIANS * turn_counts[:, None]
        points = np.array([x + lookaheads * np.cos(angles), y + lookaheads * np.sin(angles)]) // GRID_SPACING
        distances_ahead = distances[tuple(points.astype(int).clip(0, len(distances) - 1))]
        is_clear = np.isfinite(distances_ahead).all(1)
        costs = np.where(is_clear, distances_ahead[:, -1] + _TURN_COST * abs(turn_counts), np.inf)
        turn_count = turn_counts[costs.argmin()]
        for action in [LEFT if turn_count > 0 else RIGHT] * abs(turn_count) + [FORWARD]:
            steps.append(env.step(np.array([action])))
            if steps[-1].last[0] or abs(steps[-1].reward[0]) > _TASK_REWARD_THRESHOLD:
                return steps


def count_tour_steps(layout):
    """Return the steps that a right-hand wall follower takes to visit every cell's center and return."""
    tile = np.array(layout.start) // CELL_PITCH * 2 + 1
    dx, dy = layout.start_direction
    step_count = 0
    for _ in range(2 * (layout.size**2 - 1)):
        # (quarter turns, dx, dy) for right, forward, left and back.
        moves = [(1, dy, -dx), (0, dx, dy), (1, -dy, dx), (2, -dx, -dy)]
        quarter_turns, dx, dy = next(move for move in moves if layout.tiles[tuple(tile + move[1:])])
        tile += (2 * dx, 2 * dy)
        step_count += quarter_turns * HEADING_COUNT // 4 + CELL_PITCH // STRIDE
    return step_count
