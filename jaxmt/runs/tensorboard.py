"""A run's metrics again, as a TensorBoard event file."""

import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


class EventFile:
    """Replaces the folder's events with `lines`, so a resumed run shows no step twice."""

    def __init__(self, folder: Path, lines: Iterable[Mapping[str, Any]]) -> None:
        from tensorboardX import RecordWriter

        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}.jaxmt"))
        self._write(file_version="brain.Event:2")
        self.add(*lines)

    def add(self, *lines: Mapping[str, Any]) -> None:
        for line in lines:
            values = [{"tag": _tag(k), "simple_value": v} for k, v in line.items() if k != "step"]
            self._write(step=line["step"], summary={"value": values})
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _tag(key: str) -> str:
    return key.replace("_", "/", 1) if key.startswith("dev_") else f"train/{key}"
