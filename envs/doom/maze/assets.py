"""The player class, textures and sprites of the Doom mazes: static, and legible in a 40x30 frame."""

import io
import struct

from PIL import Image, ImageDraw, PngImagePlugin

from .layouts import TORCH_RADIUS

STRIDE = 40  # map units per forward action
CEILING_HEIGHT = 72
HAZARD_COLOR = "#ffff00"
# Indexed by color: 0 is red and 1 is green. Maps refer to actors by their thing type.
COLOR_NAMES = ("red", "green")
COLORS = ("#ff0000", "#30e020")
TORCH_THING_TYPES = (20001, 20002)
TOWER_THING_TYPES = (20003, 20004)

# The wall color depends on the axis, so that corners are visible under uniform lighting.
_WALL_COLORS = {"MZWALLX": "#b7b7b7", "MZWALLY": "#7f7f7f"}
_FLAT_COLORS = {"MZFLOOR": "#2b2b2b", "MZCEIL": "#5353ff", "MZHAZARD": HAZARD_COLOR}  # floors and ceilings
_EYE_HEIGHT = 24  # low enough to see the floor one stride ahead
_RUN_THRUST = 50 / 32 / 64  # map units per tic at Speed 1; the engine divides by 64 at Friction 0

# The player has no weapon and no momentum, so the stride does not depend on earlier actions.
_PLAYER_TEMPLATE = """
actor MazePlayer : PlayerPawn {{
    Speed {speed}
    Friction 0
    ReactionTime 0
    Player.ViewHeight {eye_height}
    Player.DisplayName "Maze"
    States {{
    Spawn:
        TNT1 A -1
        Stop
    }}
}}
"""
_DECORATION_TEMPLATE = """
actor Maze{sprite_name} {thing_type} {{
    States {{
    Spawn:
        {sprite_name} A -1
        Stop
    }}
}}
"""


def build_asset_lumps(tics_per_step: int) -> list[tuple[str, bytes]]:
    """Return the WAD lumps that define the actors, textures and sprites, as (name, data) pairs."""
    actors = _PLAYER_TEMPLATE.format(speed=STRIDE / tics_per_step / _RUN_THRUST, eye_height=_EYE_HEIGHT)
    thing_types = TORCH_THING_TYPES + TOWER_THING_TYPES
    sprites = [*map(_draw_torch, COLORS), *map(_draw_tower, COLORS)]
    sprite_lumps = []
    for index, (thing_type, sprite) in enumerate(zip(thing_types, sprites, strict=True)):
        sprite_name = f"MZS{index}"
        actors += _DECORATION_TEMPLATE.format(sprite_name=sprite_name, thing_type=thing_type)
        sprite_lumps.append((f"{sprite_name}A0", _encode_png(sprite)))  # frame A, for all view angles
    return [
        ("MAPINFO", b'gameinfo { playerclasses = "MazePlayer" }'),
        ("DECORATE", actors.encode()),
        ("TX_START", b""),
        *((name, _encode_png(Image.new("RGB", (64, 64), color))) for name, color in _FLAT_COLORS.items()),
        *((name, _encode_png(_draw_wall(color))) for name, color in _WALL_COLORS.items()),
        ("TX_END", b""),
        ("S_START", b""),
        *sprite_lumps,
        ("S_END", b""),
    ]


def _draw_wall(color: str) -> Image.Image:
    image = Image.new("RGB", (64, 128), color)
    # A stripe at eye level gives a distance cue even when the wall fills the view.
    stripe_y = CEILING_HEIGHT - _EYE_HEIGHT  # textures are aligned to the ceiling
    image.paste("#e7e7e7", (0, stripe_y - 3, 64, stripe_y + 3))
    return image


def _draw_torch(color: str) -> Image.Image:
    image = Image.new("RGBA", (2 * TORCH_RADIUS, 54))
    draw = ImageDraw.Draw(image)
    draw.rectangle((13, 36, 18, 53), "#8f5f37")
    draw.ellipse((0, 12, 31, 40), color)
    draw.polygon([(2, 20), (16, 0), (29, 20)], color)
    return image


def _draw_tower(color: str) -> Image.Image:
    image = Image.new("RGBA", (56, CEILING_HEIGHT - 4))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 8, *image.size), color)
    for left in (0, 22, 44):
        draw.rectangle((left, 0, left + 11, 8), color)
    return image


def _encode_png(image: Image.Image) -> bytes:
    chunks = PngImagePlugin.PngInfo()
    if image.mode == "RGBA":
        # The grAb chunk sets a sprite's anchor point: here, the bottom center.
        chunks.add(b"grAb", struct.pack(">ii", image.width // 2, image.height))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=chunks)
    return buffer.getvalue()
