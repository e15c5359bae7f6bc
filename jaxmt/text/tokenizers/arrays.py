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
    """The base of the tokenizers whose lines are the paths of recordings, images or feature grids.

    A file is cut into patches, each of which is one source position. `patch` is their (height,
    width, channels), and `rows` of them make a column. `options` are the subclass's constructor
    arguments, which are stored with a run.
    """

    seconds_per_position = 0.0

    def __init__(self, rows: int, patch: tuple[int, int, int], options: TokenizerOptions) -> None:
        super().__init__([])
        self.rows, self.patch, self._arguments = rows, patch, options
        self.depth = 1 + np.prod(patch).item()

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with a run, such as the patch size."""
        return self._arguments

    @classmethod
    def from_record(cls, record: TokenizerRecord) -> Self:
        """Rebuild a reader from the constructor arguments in its stored record. It has no words."""
        return cls(**msgspec.to_builtins(record.options))

    def with_composed_accents(self) -> Self:
        """Return the reader unchanged: its lines are paths, which Unicode normalisation could
        break."""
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
        """Read the file that the line names, and return its patches as int32 [patch, 1 + features].

        Each row has a placeholder id, and then the patch's float32 features bit-cast to int32, so
        that it can be batched like word ids. A blank line gives no rows.
        """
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
        """Return the recording's log-mel spectrogram as [1, frame, band], refusing one that is too
        long."""
        rate = self._sample_rate
        samples = audio.read(path, rate, MAX_WORDS * self.seconds_per_position)
        return audio.log_mel(samples, rate, self.patch[2])[None]

    def picture(self, line: str) -> np.ndarray:
        """Return the spectrogram of the recording that the line names, as a grey image of [band,
        frame, RGB] from 0 to 1. Loud is dark, and high pitches are at the top."""
        loudness = self.grid(line)[0].T[::-1, :, None]
        return np.clip(0.75 - loudness / 4, 0, 1).repeat(3, axis=2)


class ImageReader(ArrayReader):
    """Reads an image as square patches, `reduction` pixels wide. The image is first scaled to fit
    `height` and `max_width`, after its blank borders are trimmed if `crop` is set."""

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
        """Return the scaled image as [height, width, channels], from 0 (white) to 1 (black)."""
        return images.read(path, *self._fitting)

    def picture(self, line: str) -> np.ndarray:
        """Return the image that the line names as the model sees it, for display: [height, width,
        RGB], from 0 to 1."""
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
        """Return a `.npy` file's features as [height, width, channels], refusing another height or
        number of channels than the model's."""
        grid = images.read_grid(path)
        if grid.shape[::2] != (self.rows, self.patch[2]):
            raise InputError(
                f"{path} has the shape {grid.shape}, but this model reads grids of "
                f"{self.rows} rows and {self.patch[2]} channels"
            )
        return grid

    def picture(self, line: str) -> np.ndarray:
        """Return the feature grid that the line names as a grey image of [height, width, RGB], from
        0 to 1. A cell is darker the greater its norm."""
        norms = np.linalg.norm(self.grid(line), axis=2, keepdims=True)
        return (1 - norms / (norms.max() or 1)).repeat(3, axis=2)
