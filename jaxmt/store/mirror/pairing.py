"""A run or sweep beside its mirror: what is missing here, and whether the two belong together."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror import contents
from jaxmt.store.mirror.contents import RUN, SWEEP, TOP, Contents
from jaxmt.store.mirror.local import LocalFolder, superseded
from jaxmt.store.mirror.remote import Remote
from jaxmt.store.mirror.store import Store
from jaxmt.store.sweep_folder import SweepFolder

log = logging.getLogger(__name__)


def check_one_host(several: bool) -> None:
    if several:
        raise InputError("a mirror works with one host only; keep a shared folder instead")


class Pair:
    """`sweep` is the sweep's name, or None for a single run. Making one contacts nothing."""

    def __init__(self, path: Path, url: str | os.PathLike[str], sweep: str | None = None) -> None:
        check_one_host(hosts.count() > 1)
        self.path, self.remote = path, Remote(url)
        if self.remote.path and self.remote.path.is_relative_to(path.resolve()):
            raise InputError(f"the mirror {self.remote} would be lost with {path}, which holds it")
        self.store = Store(self.remote)
        self.holds = "a run" if sweep is None else f"the sweep {sweep}"
        self.top = LocalFolder(path, RUN if sweep is None else SWEEP)
        if (path / (SWEEP if sweep is None else RUN)).exists():
            other = "a sweep" if sweep is None else "a single run"
            raise InputError(f"{path} holds {other}; use a new folder")
        self._folders = {TOP: self.top}

    def folder(self, name: str) -> LocalFolder:
        if name not in self._folders:
            self._folders[name] = LocalFolder(self.path / name, RUN)
        return self._folders[name]

    def present(self) -> list[str]:
        """The local folders' names. A sweep comes first, as it must upload before its trials."""
        paths = self.path.glob("*/se*-*") if self.top.marker == SWEEP else ()
        names = sorted(path.relative_to(self.path).as_posix() for path in paths)
        return [x for x in (TOP, *filter(contents.is_trial_name, names)) if self.folder(x).exists()]

    def theirs(self, name: str) -> Contents | None:
        """What the mirror holds of a folder, unless that has been superseded here."""
        if (held := self.store.folders.get(name)) is None:
            return None
        state = contents.fingerprint(held)
        is_ours = name == TOP or state in self.folder(name).history()
        return held if is_ours or superseded(name, state) not in self.top.history() else None

    def missing(self) -> list[str]:
        """What the mirror has, and this machine lacks."""
        names = sorted(self.store.folders, key=lambda name: (name != TOP, name))
        return [name for name in self._lacking(names) if self.theirs(name) is not None]

    def lost(self) -> list[Path]:
        """What a mirror may have and this machine lacks, as far as is known without asking."""
        names = TOP, *filter(contents.is_trial_name, self.top.history())
        return [self.folder(name).path for name in self._lacking(names)]

    def _lacking(self, names: Iterable[str]) -> list[str]:
        """Not a trial that has been removed from the sweep, or renamed."""
        lacking = [name for name in names if not self.folder(name).exists()]
        sweep = SweepFolder(self.path)
        try:
            rows = sweep.plan().rows if lacking else []
        except InputError:  # without a plan, any may be needed
            return lacking
        planned = {run.path for row in rows for run in sweep.runs(row)}
        return [name for name in lacking if self.path / name in planned]

    def begin(self) -> None:
        """Start the mirror if it is new, and log that: the cause may be a wrong URL or mount."""
        if not self.store.begin():
            return
        if self.top.history():
            log.warning(
                "%s has had a mirror, but %s is empty: beginning anew", self.path, self.remote
            )
        else:
            log.info("Beginning a new mirror at %s: it has nothing to restore", self.remote)

    def check_all(self) -> None:
        theirs = self.store.folders.get(TOP)
        renamed = self.store.holds != self.holds and not self.top.exists()
        if theirs is not None and (self.top.marker not in theirs or renamed):
            raise InputError(
                f"the mirror {self.remote} holds {self.store.holds}, not {self.holds}; "
                "use another mirror"
            )
        for name in self.present():
            self.check(name)

    def check(self, name: str) -> None:
        """Raise unless the local folder continues from the state that the mirror holds."""
        if (theirs := self.theirs(name)) is None:
            return
        folder = self.folder(name)
        step = max(contents.whole_steps(theirs, self.store.objects), default=-1)
        if contents.fingerprint(theirs) not in folder.history():
            kind = "run" if folder.marker == RUN else "sweep"
            fault = f"holds another {kind} than {folder.path}, or a later state of it"
        elif step > folder.reached():
            fault = f"is at step {step}, ahead of {folder.path}"
        else:
            return
        raise InputError(
            f"the mirror {self.remote} {fault}. Move that folder away to go on from the mirror, "
            "or use another mirror"
        )
