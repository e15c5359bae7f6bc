"""A run's metrics: metrics.jsonl, with one object per line, and the same as TensorBoard events."""

import contextlib
import functools
import json
import logging
import os
import struct
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxmt.runtime import files, hosts

# Numbers by name, always with a "step". The names are open, since a plugin may add loss terms.
MetricsLine: TypeAlias = dict[str, Any]

# Any other key of a line is a loss term's name.
KEYS = {"step", "epoch", "learning_rate", "loss", "gradient_norm", "skipped_updates"}
KEYS |= {"target_tokens", "target_tokens_per_second", "dev_perplexity", "dev_bleu", "dev_score"}
KEYS |= {"dev_chrf", "dev_chrf++", "dev_ter"}

log = logging.getLogger(__name__)


def read_metrics(path: Path) -> list[MetricsLine]:
    """Return the objects in a metrics.jsonl, or [] if it is missing. A last line that a kill cut
    short is skipped silently, and any other damaged line with a warning."""
    raw = path.read_bytes().split(b"\n") if path.exists() else []
    lines, damaged = [], []
    for number, text in enumerate(raw, 1):
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if isinstance(line, dict) and isinstance(line.get("step"), int):
            lines.append(line)
        elif text.strip() and number < len(raw):
            damaged.append(number)
    if damaged:
        _warn_once(f"{path}, line {damaged[0]}: damaged, and left out")
    return lines


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def chart_name(key: str) -> str:
    """Return the name under which TensorBoard and the trackers draw a metric, such as "train/loss"
    for "loss" and "dev/bleu" for "dev_bleu"."""
    return key.replace("_", "/", 1) if key.startswith("dev_") else f"train/{key}"


class MetricsLog:
    """Appends to a run's metrics, after dropping the lines beyond `step`, which training is about
    to write again. With `has_events`, every line also goes to TensorBoard. Only a run's first
    process writes."""

    def __init__(self, path: Path, step: int, has_events: bool = True) -> None:
        self._path, self._events = path, None
        if hosts.is_first():
            kept = [line for line in read_metrics(path) if line["step"] <= step]
            files.write_text(path, "".join(json.dumps(line) + "\n" for line in kept))
            if has_events:
                with files.naming(path):
                    self._events = EventFile(path.with_name("tensorboard"), kept)

    def add(self, line: MetricsLine) -> None:
        """Append a line and sync it, so that no later checkpoint lacks the lines before it."""
        if not hosts.is_first():
            return
        with files.naming(self._path), self._path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(line) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
            if self._events:
                self._events.add(line)

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # `add` has reported it
                self._events.close()


# The numbers of the protocol buffers' fields, with their wire types in the lowest three bits.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = b"\x09", b"\x10", b"\x1a", b"\x2a"  # of an Event
_VALUE = b"\x0a"  # of a Summary
_TAG, _SIMPLE_VALUE = b"\x0a", b"\x15"  # of a Value


class EventFile:
    """A TensorBoard event file, which starts with `lines` and replaces jaxmt's earlier one, so that
    a resumed run shows no step twice.

    It is a TFRecord file of `Event` protocol buffers. The few fields are encoded here, since
    importing tensorboardX also imports PyTorch and clouds' clients if they are installed, which
    takes seconds and 0.5 GB.
    """

    def __init__(self, folder: Path, lines: Iterable[MetricsLine]) -> None:
        for earlier in folder.glob("events.out.tfevents.*.jaxmt"):
            earlier.unlink(missing_ok=True)
        folder.mkdir(exist_ok=True)
        self._stream = (folder / f"events.out.tfevents.{time.time_ns()}.jaxmt").open("wb")
        self._write(_FILE_VERSION + _with_length(b"brain.Event:2"))
        self.add(*lines)

    def add(self, *lines: MetricsLine) -> None:
        """Append one TensorBoard event for each line of metrics, and flush the file."""
        for line in lines:
            values = b"".join(_value(key, x) for key, x in line.items() if key != "step")
            self._write(_STEP + _varint(line["step"]) + _SUMMARY + _with_length(values))
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()

    def _write(self, fields: bytes) -> None:
        """Append an `Event` with these encoded fields and the present time."""
        event = _WALL_TIME + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        self._stream.write(length + _checksum(length) + event + _checksum(event))


def _value(key: str, number: float) -> bytes:
    """Return one metric, encoded as a `Value` field of a `Summary`."""
    tag = chart_name(key)
    with np.errstate(over="ignore"):  # a perplexity may be past float32's range
        single = np.array(number, "<f4").tobytes()
    return _VALUE + _with_length(_TAG + _with_length(tag.encode()) + _SIMPLE_VALUE + single)


def _with_length(content: bytes) -> bytes:
    """Return the bytes preceded by their length, as protocol buffers encode a string or message."""
    return _varint(len(content)) + content


def _varint(number: int) -> bytes:
    """Return the number as protocol buffers encode it: seven bits to a byte, lowest first."""
    rest, low = divmod(number, 128)
    return bytes([low + 128]) + _varint(rest) if rest > 0 else bytes([low])


def _crc_of_byte(crc: int) -> int:
    """Return the entry of the CRC-32C table for one value of a byte."""
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC_TABLE = list(map(_crc_of_byte, range(256)))


def _checksum(content: bytes) -> bytes:
    """Return the CRC-32C of the content, masked as the TFRecord format requires."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
