"""Sources that are files. A line is a path, and its file is cut into patches that stand for words.

A patch is one position of the encoder's memory, so masks, windows and search need to know nothing
of frames or pixels. Like a word with its spelling, it is a row of whole numbers: a non-zero id,
then the bits of its float32 features. An image's patches go down each column in turn, so that a
narrower image is a shorter sentence.
"""

import os
from typing import Self

import msgspec
import numpy as np

from jaxmt.media import audio, images
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import MAX_WORDS
from jaxmt.text.tokenizers.words import BOS, TokenizerOptions, TokenizerRecord, WordTokenizer


class ArrayReader(WordTokenizer):
    """The base of the tokenizers whose lines are paths. `patch` is a patch's (height, width,
    channels), and `rows` patches make a column. `options` are the subclass's arguments, which are
    stored."""

    seconds_per_position = 0.0

    def __init__(self, rows: int, patch: tuple[int, int, int], options: TokenizerOptions) -> None:
        super().__init__([])
        self.rows, self.patch, self._arguments = rows, patch, options
        self.depth = 1 + np.prod(patch).item()

    def _options(self) -> TokenizerOptions:
        return self._arguments

    @classmethod
    def from_record(cls, record: TokenizerRecord) -> Self:
        return cls(**msgspec.to_builtins(record.options))

    def with_composed_accents(self) -> Self:
        """Return the reader itself, since a path must stay as it is typed."""
        return self

    def _read(self, path: str) -> np.ndarray:
        """Return the file's features as [height, width, channels]."""
        raise NotImplementedError

    def grid(self, line: str) -> np.ndarray:
        """Return the features of the file that the line names, as [height, width, channels]. The
        width is padded with zeros to a whole number of patches."""
        if not os.path.isfile(path := line.strip()):
            raise InputError(f"there is no file {path[:300]}")
        grid = self._read(path)
        return np.pad(grid, [(0, 0), (0, -grid.shape[1] % self.patch[1]), (0, 0)])

    def array(self, line: str) -> np.ndarray:
        """Return the file's patches as [position, depth]: a placeholder id, then the features'
        bits."""
        if not line.strip():
            return np.zeros((0, self.depth), np.int32)
        blocks = self.grid(line).reshape(self.rows, self.patch[0], -1, *self.patch[1:])
        patches = np.ascontiguousarray(blocks.transpose(2, 0, 1, 3, 4).reshape(-1, self.depth - 1))
        if len(patches) > MAX_WORDS:
            raise InputError(
                f"{line} makes {len(patches)} positions; the limit is {MAX_WORDS}, so use a "
                "smaller input or larger patches"
            )
        return np.insert(patches.view(np.int32), 0, BOS, axis=1)

    def picture(self, line: str) -> np.ndarray:
        """Return an image of the file to draw attention over: [height, width, RGB], from 0 to 1."""
        raise NotImplementedError


class AudioReader(ArrayReader):
    """Reads a recording as one row of patches, each of `reduction` frames with a channel per mel
    band."""

    kind = "audio"

    def __init__(self, reduction: int, sample_rate: int, bands: int) -> None:
        options = TokenizerOptions(reduction=reduction, sample_rate=sample_rate, bands=bands)
        super().__init__(1, (1, reduction, bands), options)
        self._sample_rate = sample_rate
        self.seconds_per_position = reduction / audio.FRAMES_PER_SECOND

    def _read(self, path: str) -> np.ndarray:
        rate = self._sample_rate
        samples = audio.read(path, rate, MAX_WORDS * self.seconds_per_position)
        return audio.log_mel(samples, rate, self.patch[2])[None]

    def picture(self, line: str) -> np.ndarray:
        loudness = self.grid(line)[0].T[::-1, :, None]
        return np.clip(0.75 - loudness / 4, 0, 1).repeat(3, axis=2)


class ImageReader(ArrayReader):
    """Reads an image as square patches of `reduction` pixels. The other arguments are
    `images.read`'s."""

    kind = "image"

    def __init__(
        self, reduction: int, height: int, max_width: int, colour: bool, crop: bool = False
    ) -> None:
        self._fitting = height, max_width, colour, crop
        options = TokenizerOptions(
            reduction=reduction, height=height, max_width=max_width, colour=colour, crop=crop
        )
        super().__init__(height // reduction, (reduction, reduction, 3 if colour else 1), options)

    def _read(self, path: str) -> np.ndarray:
        return images.read(path, *self._fitting)

    def picture(self, line: str) -> np.ndarray:
        return (1 - self.grid(line)).repeat(3 // self.patch[2], axis=2)


class GridReader(ArrayReader):
    """Reads a grid of features that another network has made of an image. Each cell is a
    position."""

    kind = "features"

    def __init__(self, height: int, channels: int) -> None:
        super().__init__(
            height, (1, 1, channels), TokenizerOptions(height=height, channels=channels)
        )

    def _read(self, path: str) -> np.ndarray:
        grid = images.read_grid(path)
        if grid.shape[::2] != (self.rows, self.patch[2]):
            raise InputError(
                f"{path} has the shape {grid.shape}, but this model reads grids of "
                f"{self.rows} rows and {self.patch[2]} channels"
            )
        return grid

    def picture(self, line: str) -> np.ndarray:
        norms = np.linalg.norm(self.grid(line), axis=2, keepdims=True)
        return (1 - norms / (norms.max() or 1)).repeat(3, axis=2)
