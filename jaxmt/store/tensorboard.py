"""A run's metrics again, as a TensorBoard event file.

It is a TFRecord file of `Event` protocol buffers. The few fields are encoded here, since importing
tensorboardX also imports PyTorch and clouds' clients if they are installed: seconds, and 0.5 GB.
"""

import struct
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# Fields' numbers, with their wire types in the lowest three bits.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = b"\x09", b"\x10", b"\x1a", b"\x2a"  # of an Event
_VALUE = b"\x0a"  # of a Summary
_TAG, _SIMPLE_VALUE = b"\x0a", b"\x15"  # of a Value


class EventFile:
    """Replaces jaxmt's earlier events with `lines`, so a resumed run shows no step twice."""

    def __init__(self, folder: Path, lines: Iterable[Mapping[str, Any]]) -> None:
        for earlier in folder.glob("events.out.tfevents.*.jaxmt"):
            earlier.unlink(missing_ok=True)
        folder.mkdir(exist_ok=True)
        self._stream = (folder / f"events.out.tfevents.{time.time_ns()}.jaxmt").open("wb")
        self._write(_FILE_VERSION + _sized(b"brain.Event:2"))
        self.add(*lines)

    def add(self, *lines: Mapping[str, Any]) -> None:
        for line in lines:
            values = b"".join(_value(key, x) for key, x in line.items() if key != "step")
            self._write(_STEP + _varint(line["step"]) + _SUMMARY + _sized(values))
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()

    def _write(self, fields: bytes) -> None:
        event = _WALL_TIME + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        self._stream.write(length + _checksum(length) + event + _checksum(event))


def _value(key: str, number: float) -> bytes:
    tag = key.replace("_", "/", 1) if key.startswith("dev_") else f"train/{key}"
    with np.errstate(over="ignore"):  # a perplexity may be past float32's range
        single = np.array(number, "<f4").tobytes()
    return _VALUE + _sized(_TAG + _sized(tag.encode()) + _SIMPLE_VALUE + single)


def _sized(content: bytes) -> bytes:
    return _varint(len(content)) + content


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low + 128]) + _varint(rest) if rest > 0 else bytes([low])


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC_TABLE = list(map(_crc_of_byte, range(256)))


def _checksum(content: bytes) -> bytes:
    """CRC-32C, masked as TFRecord has it."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
