"""Pack the wheels and corpora that the accelerator check needs on a machine without a network.

Run it in a checkout, on a machine with one: python -m experiments.accelerator.pack runs/pack
"""

import argparse
import gzip
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from experiments.accelerator import learning, needs
from experiments.accelerator.check import CHECKS
from experiments.common import check_new_folder
from jaxmt.data import user_files
from jaxmt.data.corpora import catalog
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

# These are too large to pack, so the other machine must have them, and whatever they depend on.
INSTALLED_THERE = "jax", "flax", "optax", "orbax-checkpoint", "scipy", "matplotlib", "lxml"
# pip takes only the platforms that it is given, so each version of the C library is named.
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(5, 29)]
PLATFORMS += ["manylinux1_x86_64", "manylinux2010_x86_64", "manylinux2014_x86_64"]
SPLITS = "train", "dev", "test"

SCRIPT = """\
#!/bin/sh
# Runs the accelerator check from the current checkout, with this folder's wheels and corpora.
set -e
pack=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
"$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \\
    --no-index --no-deps --no-compile --target "$site" "$pack"/wheels/*.whl
PYTHONPATH=$site JAXMT_DATA_DIR=$pack/corpora "$python" -m experiments.accelerator "$@"
"""


def pack(folder: Path, python: str, data: Path | None) -> None:
    """Write the wheels for this version of `python`, the corpora and check.sh to a new `folder`.
    `data` is the folder with the files of the check's part 3, if that part is to run."""
    check_new_folder(folder)
    texts = {f"corpora/{name}": Text.file(path) for name, path in _corpus_files()}
    if data:
        for split in "train", "dev":
            sides = user_files.from_files(str(data / split), ("en", "de")).texts
            texts |= {f"data/{split}.{code}": sides[n] for n, code in enumerate(("en", "de"))}
    try:
        for name, text in texts.items():
            content = "".join(f"{line}\n" for line in text).encode()
            files.write_bytes(folder / f"{name}.gz", gzip.compress(content))
        _download_wheels(wheels_to_pack(python), python, folder / "wheels")
        files.write_text(folder / "check.sh", SCRIPT)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _corpus_files() -> Iterator[tuple[str, Path]]:
    """Yield each file of Multi30k, IWSLT'15 and the Penn Treebank, with the name that it must have
    under JAXMT_DATA_DIR. A file is downloaded if need be."""
    for split in SPLITS:
        found = {
            "multi30k/tok": [catalog.multi30k_path(split, code) for code in ("en", "de")],
            catalog.IWSLT: [catalog.iwslt_path(split, code) for code in ("en", "vi")],
            "ptb": [catalog.ptb_path(split)],
        }
        for corpus, paths in found.items():
            yield from ((f"{corpus}/{path.name.removesuffix('.gz')}", path) for path in paths)


def wheels_to_pack(python: str) -> list[str]:
    """Return NAME==VERSION for each package that the check needs and that the other machine may
    lack. The versions are those that are installed here."""
    needed = _with_dependencies((x.name for x in needs.requirements()), python)
    lacking = needed - _with_dependencies(INSTALLED_THERE, python)
    return [f"{name}=={metadata.version(name)}" for name in sorted(lacking)]


def _with_dependencies(names: Iterable[str], python: str) -> set[str]:
    """Return these packages and all that they need on Linux, under this version of Python."""
    environment = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    environment |= {"sys_platform": "linux", "platform_system": "Linux"}
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            for needed in map(Requirement, metadata.requires(name) or ()):
                if not needed.marker or needed.marker.evaluate(environment):
                    waiting.append(needed.name)
    return found


def _download_wheels(pins: list[str], python: str, folder: Path) -> None:
    """Download the wheels of exactly these packages, for x86-64 Linux."""
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    command = [sys.executable, "-m", "pip", "download", *options, f"--dest={folder}", *pins]
    if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
        errors = [line for line in ended.stderr.splitlines() if line.startswith("ERROR")]
        raise InputError(f"pip cannot download the wheels: {(errors or [ended.stderr])[-1]}")


def commands(folder: Path) -> list[str]:
    """Return a command for each part of the check that the pack in `folder` can run, with the most
    important first."""
    lines = []
    for check in CHECKS.values():
        words = ["sh", f"{folder}/check.sh", "--output=check", f"--parts={check.name}"]
        if check.measure is not learning.translation:
            lines.append(shlex.join(words))
        elif (folder / "data").exists():
            lines.append(shlex.join([*words, f"--data={folder}/data"]))
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.accelerator.pack", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the pack")
    parser.add_argument(
        "--python",
        default="3.12",
        choices=[f"3.{minor}" for minor in range(11, 15)],
        help="the other machine's version of Python (default: %(default)s)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="also pack this folder, for the check's part 3"
    )
    given = parser.parse_args()
    try:
        pack(given.folder, given.python, given.data)
    except (InputError, OSError) as error:
        parser.exit(2, f"pack: {error}\n")
    size = sum(path.stat().st_size for path in given.folder.rglob("*") if path.is_file())
    print(f"Packed {size / 2**20:.1f} MiB into {given.folder}. Copy it and this checkout to the")
    print("other machine, and run these commands in the checkout. Each ends within 9 minutes.\n")
    print("\n".join(commands(given.folder)))
