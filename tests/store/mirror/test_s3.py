"""Real training, mirrored to moto's S3 server on loopback, against unbroken runs."""

import filecmp
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import uuid

import fsspec
import psutil
import pytest

import jaxmt
from experiments.kills import outcome
from jaxmt.store.run_folder import RunFolder
from tests import helpers
from tests.helpers import flags, plain_config, started, wait_until
from tests.store.mirror.folders import begin, command, offered, save, steps, tree

pytestmark = pytest.mark.slow
for package in "s3fs", "moto.server":
    pytest.importorskip(package)

EAGER = "import jaxmt.store.mirror.sync as k; k.POLL_SECONDS = 0.05; "
ENDLESS = {"train.steps": 10**7, "train.checkpoint_every": 10, "train.log_every": 4}
ROWS = """
def get_config(): return {}
def sweep(add):
    add("plain", {"model.attention.window": "none"})
    add("attends", {})
"""


class Bucket:
    """Its content outlasts the server. `watch` sees each request before moto does."""

    def __init__(self):
        self.name, self.port, self.watch = f"b{uuid.uuid4().hex}", 0, lambda *_: None
        self.url = f"s3://{self.name}/some/where"
        self.start()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def start(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        moto = create_backend_app("s3")

        def application(request, respond):
            if self.watch(request["REQUEST_METHOD"], request["PATH_INFO"]) == "deny":
                request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
                respond("403 Forbidden", [])
                return [b"<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>"]
            return moto(request, respond)

        self._server = make_server("127.0.0.1", self.port, application, threaded=True)
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()

    def client(self):
        return fsspec.filesystem("s3", endpoint_url=self.endpoint, skip_instance_cache=True)

    def folder(self, name="."):
        try:
            text = self.client().cat_file(f"{self.url}/jaxmt-mirror/index.json")
        except FileNotFoundError:
            return {}
        return json.loads(text)["folders"].get(name, {})


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """No credential, profile, proxy or endpoint of this machine's is in effect."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    bucket, nowhere = Bucket(), str(tmp_path / "none")
    environment = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_ENDPOINT_URL": bucket.endpoint,
        "FSSPEC_S3_ENDPOINT_URL": bucket.endpoint,
        "FSSPEC_CONFIG_DIR": nowhere,
        "AWS_CONFIG_FILE": nowhere,
        "AWS_SHARED_CREDENTIALS_FILE": nowhere,
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": bucket.endpoint})
    bucket.client().mkdir(bucket.name)
    yield bucket
    bucket.stop()


def test_a_bucket_that_is_absent_or_denied_is_not_taken_for_empty(bucket, tmp_path):
    run = begin(tmp_path / "run")
    save(run, 10)
    command(run, bucket.url)
    with pytest.raises(jaxmt.InputError, match="bucket does not exist.*nothing is trained"):
        command(tmp_path / "new", "s3://mistyped/x")
    assert not bucket.client().exists("mistyped")
    bucket.watch = lambda *_: "deny"
    with pytest.raises(jaxmt.InputError, match="nothing is trained"):
        command(tmp_path / "new", bucket.url)
    bucket.watch = lambda *_: None
    assert offered(bucket.url) == tree(run)


def test_a_file_that_goes_in_parts_comes_back(bucket, tmp_path):
    run, requests = begin(tmp_path / "run"), []
    (run / "links.npz").write_bytes(os.urandom(110 * 2**20))
    bucket.watch = lambda method, _: requests.append(method)
    command(run, bucket.url)
    command(tmp_path / "new", bucket.url)
    assert "POST" in requests
    assert filecmp.cmp(run / "links.npz", tmp_path / "new/links.npz", shallow=False)


def test_machines_that_vanish_during_uploads_change_no_bit(bucket, tiny, tmp_path):
    run, unbroken = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "unbroken")
    line = "train", plain_config(tmp_path), f"--workdir={run.path}", f"--mirror={bucket.url}"
    # Each comes after an upload that had a checkpoint.
    for moment in ("PUT", "objects/", 5), ("PUT", "index.copy", 1), ("DELETE", "objects/", 2):
        had = max(steps(bucket.folder()), default=0)
        with started(*line, *flags(tiny | ENDLESS), prelude=EAGER) as process:
            wait_until(lambda had=had: max(steps(bucket.folder()), default=0) > had, process)
            seen = []

            def kill(method, path, seen=seen, moment=moment, process=process):
                seen += [path] * (method == moment[0] and moment[1] in path)
                if len(seen) >= moment[2]:
                    process.kill()

            bucket.watch = kill
            said = process.communicate(timeout=300)[1]
        assert process.returncode == -signal.SIGKILL, said
        assert not re.search("Warning(?!.*with the training data)", said), said
        assert not had or f"Resuming from step {had}\n" in said
        bucket.watch = lambda *_: None
        shutil.rmtree(run.path)
        command(run.path, bucket.url)
        kept = run.checkpoints.steps()
        assert not any(map(run.checkpoints.damage, kept))
        assert run.checkpoints.progress(kept[-1]).best_step in kept
        shutil.rmtree(run.path)

    # Both in processes like those above, so that all compile with the same options.
    settings = flags(tiny | ENDLESS | {"train.steps": kept[-1] + 15})
    helpers.command(*line, *settings)
    helpers.command(*line[:2], f"--workdir={unbroken.path}", *settings)
    assert outcome(run) == outcome(unbroken)
    assert offered(bucket.url) == tree(run.path)
    objects = bucket.client().ls(f"{bucket.url}/jaxmt-mirror/objects")
    assert {name.rpartition("/")[2] for name in objects} == set(bucket.folder().values())
    assert not any(bucket.name.encode() in content for content in tree(run.path).values())


def test_a_program_trains_through_an_outage_and_uploads_on_sigterm(bucket, tiny, tmp_path):
    run, log = RunFolder(tmp_path / "run"), tmp_path / "log"
    program = f"{EAGER}import jaxmt; "
    program += f"jaxmt.train({tiny | ENDLESS!r}, {str(run.path)!r}, mirror={bucket.url!r})"
    with (
        log.open("w") as errors,
        subprocess.Popen([sys.executable, "-c", program], stderr=errors) as process,
    ):
        try:
            wait_until(lambda: steps(bucket.folder()), process)
            bucket.stop()
            wait_until(lambda: "falling behind" in log.read_text(), process)
            warned_at = run.metrics()[-1]["step"]
            wait_until(lambda: run.metrics()[-1]["step"] > warned_at + 20, process)
            bucket.start()
            wait_until(lambda: steps(bucket.folder())[-1] > warned_at, process)
            process.terminate()
            assert process.wait(300) == -signal.SIGTERM
        finally:
            process.kill()
    assert log.read_text().count("The mirror") == 1
    assert offered(bucket.url) == tree(run.path)


def test_a_sweep_deleted_half_way_finishes_with_identical_scores(bucket, tiny, tmp_path):
    (config := tmp_path / "rows.py").write_text(ROWS)
    settings = tiny | {"train.steps": 200, "train.checkpoint_every": 20}
    work, second = tmp_path / "work", RunFolder(tmp_path / "work/attends/seed-1")
    line = "sweep", "run", f"--config={config}", f"--workdir={work}", f"--mirror={bucket.url}"
    with started(*line, "--jobs=1", *flags(settings), prelude=EAGER) as process:
        wait_until(second.checkpoints.steps, process)
        [worker] = psutil.Process(process.pid).children()
        try:
            worker.suspend()
            reached = second.checkpoints.steps()[-1]
            wait_until(lambda: reached in steps(bucket.folder("attends/seed-1")), process)
            process.kill()
            process.wait()
        finally:
            worker.kill()
    finished = tree(work / "plain")
    assert reached < 200 and "seed-1/result.json" in finished
    shutil.rmtree(work)

    report = jaxmt.sweep(config, work, settings, jobs=1, mirror=bucket.url)
    unbroken = jaxmt.sweep(config, tmp_path / "unbroken", settings, jobs=1)
    assert tree(work / "plain") == finished
    assert "Resuming from step" in second.log_path.read_text()
    for ours, theirs in zip(report["rows"], unbroken["rows"], strict=True):
        assert ours["seeds"] == [1]
        assert [ours[key] for key in ("bleu", "perplexity", "dev")] == [
            theirs[key] for key in ("bleu", "perplexity", "dev")
        ]
    assert outcome(second) == outcome(RunFolder(tmp_path / "unbroken/attends/seed-1"))
    assert offered(bucket.url, "rows") == tree(work)
