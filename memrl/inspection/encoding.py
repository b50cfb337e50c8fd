"""Encode arrays and images as the JSON that assets/decode.js reads."""

import base64
import io
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

_ZLIB_LEVEL = 4
_MAX_PAGE_PIXELS = 60_000  # drawing one step takes dozens of atlas pages, so each must decode quickly
_MAX_PAGE_ITEMS = 16
_JPEG_BLOCK_SIZE = 8  # pixels
_MAX_PNG_TO_JPEG_RATIO = 2  # lossless encoding is preferred up to this ratio of file sizes
_FORMAT_CHECK_INTERVAL = 64  # atlas pages between comparisons of PNG and JPEG
_SAVE_OPTIONS = {"png": {"compress_level": 3}, "jpeg": {"quality": 80, "subsampling": 0}}


def encode_array(array: ArrayLike, dtype: str = "float32") -> dict[str, Any]:
    """Compress an array, shuffled into byte planes because those deflate far better than whole elements."""
    array = np.ascontiguousarray(array, np.dtype(dtype).newbyteorder("<"))
    byte_planes = array.reshape(-1, 1).view(np.uint8).T
    compressed = zlib.compress(byte_planes.tobytes(), _ZLIB_LEVEL)
    return {"dtype": dtype, "shape": array.shape, "compressed": _encode_base64(compressed)}


def stack_padded(arrays: Sequence[np.ndarray | None], padding: float) -> np.ndarray:
    """Stack arrays of different sizes, padding each axis at its end. At least one array must not be None."""
    shape = np.max([array.shape for array in arrays if array is not None], axis=0)
    stacked = np.full((len(arrays), *shape), padding)
    for target, array in zip(stacked, arrays, strict=True):
        if array is not None:
            target[tuple(slice(size) for size in array.shape)] = array
    return stacked


class ImageAtlas:
    """Images or vectors, grouped into pages that the browser decodes on demand.

    Attributes:
        pages: The encoded pages.
        encoded_bytes: The approximate size of the pages as JSON.
        element_count: The number of array elements before encoding.
    """

    def __init__(self) -> None:
        self.pages: list[dict[str, Any]] = []
        self.encoded_bytes = 0
        self.element_count = 0
        self._item_count = 0
        self._image_format = "png"

    def add(self, items: Sequence[np.ndarray]) -> np.ndarray:
        """Add RGB images [height, width, 3] or vectors [size], and return their indices in the atlas."""
        first_index = self._item_count
        pending: list[np.ndarray] = []
        for item in items:
            if pending and (item.shape != pending[0].shape or _is_page_full(pending)):
                self._add_page(pending)
                pending = []
            pending.append(item)
        if pending:
            self._add_page(pending)
        return np.arange(first_index, self._item_count)

    def _add_page(self, items: list[np.ndarray]) -> None:
        batch = np.stack(items)
        page = {"vectors": encode_array(batch)} if batch.ndim == 2 else self._encode_images(batch)
        self.pages.append({"firstIndex": self._item_count, **page})
        self._item_count += len(items)
        self.element_count += batch.size
        self.encoded_bytes += len(str(page))

    def _encode_images(self, images: np.ndarray) -> dict[str, Any]:
        """Stack images vertically, each padded to a JPEG block boundary so that none bleeds into the next."""
        _, height, width, _ = images.shape
        padded = np.pad(images, [(0, 0), (0, -height % _JPEG_BLOCK_SIZE), (0, 0), (0, 0)], "edge")
        pixels = padded.reshape(-1, width, 3)
        is_grayscale = all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
        image = Image.fromarray(pixels[..., 0] if is_grayscale else pixels)
        if len(self.pages) % _FORMAT_CHECK_INTERVAL == 0:
            files = {image_format: _encode_image(image, image_format) for image_format in _SAVE_OPTIONS}
            prefer_png = len(files["png"]) <= _MAX_PNG_TO_JPEG_RATIO * len(files["jpeg"])
            self._image_format = "png" if prefer_png else "jpeg"
            file = files[self._image_format]
        else:
            file = _encode_image(image, self._image_format)
        return {"image": _encode_base64(file), "width": width, "height": height, "pitch": padded.shape[1]}


def _is_page_full(items: list[np.ndarray]) -> bool:
    return len(items) >= _MAX_PAGE_ITEMS or len(items) * items[0].size >= 3 * _MAX_PAGE_PIXELS


def _encode_image(image: Image.Image, image_format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **_SAVE_OPTIONS[image_format])
    return buffer.getvalue()


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
