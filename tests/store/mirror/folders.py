"""Run folders of a few bytes, and ways to look at their mirrors."""

import json
import shutil
import tempfile
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.store.checkpoints import write_checksums
from jaxmt.store.mirror.sync import mirrored
from jaxmt.store.mirror.transfer import Mirror, Uploader


def begin(run, name="one"):
    for file in "manifest.json", "tokenizers/source.json", "config.json":
        files.write_json(run / file, {"file": file, "run": name})
    return run


def save(run, step, best=None, drop=()):
    """As training does: the metrics, then the checkpoint by a rename, then the deletions."""
    with (run / "metrics.jsonl").open("a") as stream:
        stream.write(json.dumps({"step": step}) + "\n")
    partial = run / "checkpoints" / f"{step}.partial"
    files.write_text(partial / "weights" / "d", f"weights of {run.name} at {step}")
    files.write_json(partial / "progress" / "metadata", {"step": step, "best_step": best or step})
    write_checksums(partial)
    partial.rename(partial.with_suffix(""))
    for old in drop:
        shutil.rmtree((run / "checkpoints" / str(old)).rename(run / "checkpoints" / "0.deleted"))


def finish(run):
    files.write_text(run / "eval" / "test.txt", "hypotheses\n")
    files.write_json(run / "result.json", {"status": "done"})


def tree(folder):
    """Every file but locks, a sweep's report and a mirror's notes."""
    named = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in named.items()
        if path.is_file() and "/." not in f"/{name}" and not name.startswith("report")
        if path.name != "mirror.history"
    }


def steps(files_by_name):
    return sorted({int(x.split("/")[1]) for x in files_by_name if x.startswith("checkpoints/")})


def command(folder, url, sweep=None):
    """What a command with nothing to train does."""
    with mirrored(folder, url, sweep):
        pass


def offered(url, sweep=None):
    """The files that a new machine gets. A mirror at a path is left untouched."""
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(url, Path):
            url = shutil.copytree(url, Path(scratch, "mirror"))
        command(Path(scratch, "new"), url, sweep)
        return tree(Path(scratch, "new"))


def uploader(folder, url, sweep=None):
    """The background's work, a round at a time."""
    (folder / ".mirror").mkdir(exist_ok=True)
    return Uploader(Mirror(folder, url, sweep)).upload


def index(mirror):
    return json.loads((mirror / "jaxmt-mirror" / "index.json").read_bytes())


def stored(mirror, file, name="."):
    return mirror / "jaxmt-mirror" / "objects" / index(mirror)["folders"][name][file]
