"""Reading images, and grids of features, as arrays of [row, column, channel]."""

import contextlib
import struct
import warnings

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from jaxmt.runtime.errors import InputError

# Cropping takes any channel darker than this for ink, and keeps this many pixels around it.
PAPER, MARGIN = 224, 8


def read(path: str, height: int, max_width: int, colour: bool, crop: bool = False) -> np.ndarray:
    """Read an image as [height, width, channels], with values from 0 (white) to 1 (black).

    It is scaled to `height`. If it would then be wider than `max_width`, it is scaled to that width
    and padded above and below. It has 3 channels with `colour`, and otherwise 1. `crop` first trims
    its blank borders.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, and half of Pillow's limit on pixels
            with Image.open(path) as file:
                image = _on_white(_upright(file)).convert("RGB" if colour else "L")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        reason = "it is not PNG, JPEG or another known format" if unknown else error
        raise InputError(f"cannot read {path} as an image: {reason}") from None
    if crop:
        image = _cropped(image)
    scale = min(height / image.height, max_width / image.width)
    width, scaled_height = (max(1, round(side * scale)) for side in image.size)
    ink = 1 - np.atleast_3d(np.asarray(image.resize((width, scaled_height)), np.float32)) / 255
    above = (height - scaled_height) // 2
    return np.pad(ink, [(above, height - scaled_height - above), (0, 0), (0, 0)])


def _cropped(image: Image.Image) -> Image.Image:
    """Crop to the ink and add a fixed white margin. A blank page gives just the margin."""
    box = image.point(lambda level: 255 if level < PAPER else 0).getbbox()
    return ImageOps.expand(image.crop(box or (0, 0, 0, 0)), MARGIN, "white")


def _upright(image: Image.Image) -> Image.Image:
    """Return the image turned as its EXIF orientation says. Other metadata is dropped first, since
    Pillow fails if it is damaged."""
    stripped = image.copy()
    stripped.info = {key: value for key, value in image.info.items() if key == "transparency"}
    with contextlib.suppress(SyntaxError, struct.error):
        stripped.getexif()[Base.Orientation] = image.getexif().get(Base.Orientation, 1)
    return ImageOps.exif_transpose(stripped)


def _on_white(image: Image.Image) -> Image.Image:
    """Return the image with any transparency filled in white, and 16-bit or float levels scaled to
    0–255."""
    if image.mode == "F" and np.asarray(image).max() <= 1:
        return Image.fromarray(255 * np.asarray(image))
    if image.mode.startswith("I;16") or image.mode == "I" and np.asarray(image).max() > 255:
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # `convert` would clip
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def read_grid(path: str) -> np.ndarray:
    """Read a `.npy` file as [row, column, channel]. A 2-D array is taken as a single row."""
    try:
        with open(path, "rb") as stream:
            grid = np.lib.format.read_array(stream)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array: {error}") from None
    if grid.ndim not in (2, 3) or not grid.size or grid.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {grid.dtype} of shape {grid.shape}, not numbers of shape "
            "(rows, columns, channels)"
        )
    with np.errstate(over="ignore"):
        grid = grid.astype(np.float32).reshape(-1, *grid.shape[-2:])
    if not np.isfinite(grid).all():
        raise InputError(f"{path} holds numbers that are not finite")
    return grid
