"""Reading recordings, and computing their log-mel spectrograms."""

import functools
import math
from typing import Any, BinaryIO

import numpy as np

from jaxmt.runtime.errors import InputError

FRAMES_PER_SECOND = 100
WINDOW_SECONDS = 0.025
# As a share of the loudest band's power, so that digital silence is like any quiet room.
FLOOR = 1e-6
UNKNOWN_LENGTH = 2**63 - 1  # as in a FLAC file that was written to a pipe


def import_soundfile() -> Any:
    """Return the soundfile module, or tell the user to install it."""
    try:
        import soundfile
    except ImportError:
        raise InputError("reading audio needs the audio extra: pip install soundfile") from None
    return soundfile


def read(
    source: str | BinaryIO, rate: int, most_seconds: float = math.inf, name: str = ""
) -> np.ndarray:
    """Return a recording's samples at the sample rate `rate`, averaged over its channels. One that
    lasts over `most_seconds` is refused. `name` stands for the file in messages."""
    soundfile, name = import_soundfile(), name or str(source)
    try:
        with soundfile.SoundFile(source) as file:
            if file.frames == UNKNOWN_LENGTH:
                raise InputError(
                    f"cannot read {name} as audio: its header gives no length; save it anew"
                )
            if (seconds := file.frames / file.samplerate) > most_seconds:
                raise InputError(f"{name} lasts {seconds:.1f} s; the limit is {most_seconds:g} s")
            samples, file_rate = (
                file.read(file.frames, always_2d=True).mean(axis=1),
                file.samplerate,
            )
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read {name} as audio: {error.error_string}") from None
    except TypeError:  # soundfile wants to be told the format of a .raw file
        raise InputError(f"cannot read {name} as audio: it has no header; save it as WAV") from None
    if not len(samples) or not np.isfinite(samples).all():
        raise InputError(f"{name} has no sound that can be used: it is empty, or holds NaN or inf")
    return resampled(samples, file_rate, rate)


def resampled(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Return the samples converted from one sample rate to another."""
    if rate == new_rate:
        return samples
    from scipy.signal import resample_poly

    return resample_poly(samples, new_rate, rate)


def log_mel(samples: np.ndarray, rate: int, bands: int) -> np.ndarray:
    """Return log-mel features, [frame, band], centred per band and scaled to unit overall
    variance."""
    window, hop = round(rate * WINDOW_SECONDS), rate // FRAMES_PER_SECOND
    padded = np.pad(samples, (0, window - 1))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop] * np.hanning(window)
    size = 1 << (window - 1).bit_length()
    power = abs(np.fft.rfft(frames, size)) ** 2 @ _mel_filters(rate, size, bands)
    logs = np.log(power / (power.max() or 1) + FLOOR)
    logs -= logs.mean(axis=0)
    return (logs / max(logs.std(), 1e-3)).astype(np.float32)


@functools.cache
def _mel_filters(rate: int, size: int, bands: int) -> np.ndarray:
    """Return triangular filters, [frequency, band], for an FFT of `size` samples. They are evenly
    spaced in mel = 2595 log₁₀(1 + f / 700)."""
    corners = 700 * (np.geomspace(1, 1 + rate / 2 / 700, bands + 2) - 1)
    frequencies = np.fft.rfftfreq(size, 1 / rate)
    filters = (np.interp(frequencies, corners[i : i + 3], (0, 1, 0)) for i in range(bands))
    return np.stack(list(filters), axis=1)
