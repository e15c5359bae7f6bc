"""Stand-ins for what a cluster has: Slurm's programs, NFS, and a file system without `flock`."""

import builtins
import errno
import fcntl
import io
import os
from pathlib import Path


def program(folder, name, script):
    path = Path(folder, name)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def without_flock(patch=setattr):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    patch(fcntl, "flock", flock)


def remember_missing_names(root, patch=setattr):
    """Under `root`, as on an NFS client, a name that was once missing stays so until this process
    opens its folder or makes it itself. Other processes play the other hosts."""
    missing = set()
    stat = os.stat

    def place(path):
        return None if isinstance(path, int) else Path(os.fsdecode(path))

    def looking(function, opens):
        def look(name=".", *rest, **options):
            path = place(name)
            if not path or not path.is_relative_to(root):
                return function(name, *rest, **options)
            mode = rest[0] if rest else options.get("mode", "r")
            if mode & os.O_CREAT if isinstance(mode, int) else set(mode) & set("wax"):
                missing.discard(path)
            if missing & {path, *path.parents}:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
            try:
                result = function(name, *rest, **options)
            except FileNotFoundError:
                missing.add(next(x for x in (path, *path.parents) if is_there(x.parent)))
                raise
            if opens:
                missing.difference_update([x for x in list(missing) if x.parent == path])
            return result

        return look

    def is_there(path):
        try:
            return bool(stat(path))
        except FileNotFoundError:
            return False

    def making(function, position):
        def make(*arguments, **options):
            missing.discard(place(arguments[position]))
            return function(*arguments, **options)

        return make

    for module, name in (os, "open"), (os, "scandir"), (os, "listdir"):
        patch(module, name, looking(getattr(module, name), opens=True))
    for module, name in (os, "stat"), (io, "open"), (builtins, "open"):
        patch(module, name, looking(getattr(module, name), opens=False))
    for name, position in ("mkdir", 0), ("rename", 1), ("replace", 1):
        patch(os, name, making(getattr(os, name), position))
