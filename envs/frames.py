"""Frame preprocessing for envs with image observations."""

import numpy as np
from PIL import Image


def resize_frame(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Downscale a uint8 frame, shape [C, H, W], to [C, height, width] by area averaging.

    The result is read-only, or is `frame` itself if that already has the requested size.
    """
    channels, source_height, source_width = frame.shape
    if (source_height, source_width) == (height, width):
        return frame
    # The channel planes, stacked vertically, form one grayscale image that Pillow reads without a copy. No
    # output pixel spans two planes, because each plane maps to an integer number of output rows.
    stacked_size = (source_width, channels * source_height)
    planes = Image.frombuffer("L", stacked_size, np.ascontiguousarray(frame), "raw", "L", 0, 1)
    if source_height % height == 0 and source_width % width == 0:
        planes = planes.reduce((source_width // width, source_height // height))
    else:
        planes = planes.resize((width, channels * height), Image.Resampling.BOX)
    return np.frombuffer(planes.tobytes(), np.uint8).reshape(channels, height, width)
