"""Putting a run's folder into the states that training leaves it in, and sending it."""

import json
import shutil

from jaxmt.store.results import TrialResult
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tracking.sending import tracked_runs


def tracker(service, **settings):
    return merge_and_check({"tracker": {"service": service, **settings}}).tracker


def send(run, service, **settings):
    with tracked_runs(tracker(service, **settings), [run]):
        pass


def train_to(run, step, saved):
    """An unfinished run that has logged every tenth step, and a dev score at every twentieth."""
    lines = []
    for logged in range(10, step + 1, 10):
        lines.append({"step": logged, "loss": 100 / logged})
        if logged % 20 == 0 and logged <= saved:
            lines.append({"step": logged, "dev_chrf++": logged / 2})
    (run / "result.json").unlink(missing_ok=True)
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.rmtree(run / "checkpoints", ignore_errors=True)
    (run / "checkpoints" / str(saved)).mkdir(parents=True)


def end(run, status, reason):
    RunFolder(run).write_result(TrialResult(status=status, reason=reason))


def change_setting(run, section, name, value):
    config = json.loads((run / "config.json").read_text())
    config[section][name] = value
    (run / "config.json").write_text(json.dumps(config))


def warnings(caplog):
    return [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]
