"""Work that is to replace a finished result: training on, or scoring again.

The result, its outputs and the run's config.json stay as they are until the work is complete.
Meanwhile replacement.json records which settings were asked for, and any failure.
"""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxmt.config.merging import Settings
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

RECORD = "replacement.json"


class Replacement:
    def __init__(self, result: Path, outputs: Path) -> None:
        self._record, self._outputs = result.with_name(RECORD), outputs
        self.stage = outputs / ".replacement"  # where the new outputs wait

    def is_begun(self) -> bool:
        return self._record.is_file()

    def begin(self, changes: Mapping[str, Any]) -> None:
        shutil.rmtree(self.stage, ignore_errors=True)
        files.write_json(self._record, {"settings": changes})

    def asked_by(self, settings: Settings) -> dict[str, Any] | None:
        """The record, if these settings are the ones that it waits for."""
        record = self._read()
        is_same = record and all(settings.get(k) == v for k, v in record["settings"].items())
        return record if is_same else None

    def fail(self, result: Mapping[str, Any]) -> None:
        files.write_json(self._record, (self._read() or {"settings": {}}) | {"failure": result})

    def end(self, keep_outputs: bool) -> None:
        for path in sorted(self.stage.glob("[!.]*")) if keep_outputs else ():
            path.replace(self._outputs / path.name)
        shutil.rmtree(self.stage, ignore_errors=True)
        self._record.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any] | None:
        with contextlib.suppress(InputError):  # without it, the result simply stands
            return files.read_json(self._record, "settings") if self.is_begun() else None
        return None
