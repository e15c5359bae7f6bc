"""Random sequences of commands on a small sweep, compared with a simple model of what it holds.

The model knows nothing of plans, manifests or mirrors. It is a table from a row's name and a seed
to a finished result, and every stand-in result carries its own serial number and what it was made
from. After each step, the sweep's report must show exactly the model's results.
"""

import collections
import contextlib
import copy
import dataclasses
import itertools
import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import jaxmt
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import edit
from tests.store.mirror.folders import command
from tests.sweeps.faults import FULL_DISK, KILL, Killed, failing_at
from tests.sweeps.made_up import finish, no_report

# For a longer search, set JAXMT_TEST_HISTORIES to the number of sequences.
HISTORIES = int(os.environ.get("JAXMT_TEST_HISTORIES", 6))
STEPS = 25
SEEDS = 1, 2
RATES = {"a": (0.01, 0.02), "b": (0.03, 0.04)}  # The config switches each row between its two.
NEW_NAMES = "x", "y"


class Result(NamedTuple):
    serial: int
    seed: int
    experiment: tuple  # the learning rate and the version of the training data


@dataclasses.dataclass
class ModelRow:
    name: str
    results: dict = dataclasses.field(default_factory=dict)  # by seed


def table(rows):
    return {(row.name, seed): x for row in rows.values() for seed, x in row.results.items()}


class World:
    """A user with a config file, a sweep, its mirror and an older copy; and the model of them."""

    def __init__(self, made_up, chance):
        self.made_up, self.chance, self.path = made_up, chance, made_up.path
        self.mirror, self.old_copy = self.path.with_name("mirror"), self.path.with_name("copy")
        self.rates, self.data_version = {name: rates[0] for name, rates in RATES.items()}, 0
        self.made = []  # every result ever, by its serial number
        self.rows = {name: ModelRow(name) for name in RATES}  # by the config's names
        self.in_old_copy = []
        # The last state that was uploaded in full, and the later ones that may be there in part.
        self.uploaded = []
        self.trials_before_kill, self.log = None, []
        self.write_config()

    def write_config(self):
        rows = (f"    add({x!r}, {{'train.learning_rate': {y}}})" for x, y in self.rates.items())
        self.made_up.config.write_text("\n".join(["get_config = dict", "def sweep(add):", *rows]))

    def train(self, groups, *_):
        """Stands in for the executor."""
        for trial in itertools.chain(*groups):
            if self.trials_before_kill == 0:
                raise Killed
            self.trials_before_kill -= 1
            (row,) = (row for row in self.rows.values() if row.name == trial.run.path.parent.name)
            seed, experiment = trial.config.seed, (trial.config.train.learning_rate,)
            assert seed not in row.results, "a finished trial is trained again"
            self.made.append(Result(len(self.made), seed, (*experiment, self.data_version)))
            finish(trial, final=2.0 + self.made[-1].serial)
            row.results[seed] = self.made[-1]

    def read(self, *places):
        """The results in a report of these sweeps, by row and seed."""
        found = {}
        for row in jaxmt.report(list(places)).data["rows"]:
            results = [self.made[round(value - 2)] for value in row["perplexity"]["values"]]
            assert len({x.experiment for x in results}) <= 1, "a row averages unlike trials"
            assert not row["failures"], "a row holds a trial that its report has to leave out"
            found |= {(row["name"], x.seed): x for x in results}
        return found

    def run(self):
        only = self.chance.choice(["*", "*", *RATES])
        seeds = self.chance.choice([SEEDS, SEEDS, SEEDS[:1], SEEDS[1:]])
        self.trials_before_kill = self.chance.choice([-1, -1, -1, 0, 1, 2])
        mirror = self.mirror if self.chance.random() < 0.6 else None
        self.log[-1] += f" {only} {seeds} mirror={bool(mirror)} kill={self.trials_before_kill}"
        asked = list(RATES) if only == "*" else [only]
        config, settings = self.made_up.config, self.made_up.settings
        try:
            jaxmt.sweep(config, self.path, settings, seeds=seeds, only=only, mirror=mirror)
        except Killed:
            pass
        except jaxmt.InputError as error:
            self.log[-1] += f": {error}"
            assert any(
                rate != self.rates[name] and name in asked or version != self.data_version
                for name, row in self.rows.items()
                for rate, version in (x.experiment for x in row.results.values())
            ), "a command is refused though nothing has changed"
        else:
            for name, seed in itertools.product(asked, seeds):
                assert self.rows[name].results[seed].experiment == self.experiment(name)
        if mirror and (self.path / "sweep.json").exists():
            self.uploaded = [copy.deepcopy(self.rows)]

    def experiment(self, name):
        return self.rates[name], self.data_version

    def change(self):
        name = self.chance.choice(list(RATES))
        self.log[-1] += f" {name}"
        self.switch_rate(name)

    def switch_rate(self, name):
        (self.rates[name],) = set(RATES[name]) - {self.rates[name]}
        self.write_config()

    def change_data(self):
        self.data_version = 1 - self.data_version
        for language in "en", "de":
            path = Path(f"{self.made_up.settings['data.train']}.{language}")
            path.write_text("".join(reversed(path.read_text().splitlines(True))))

    def undo_changes(self):
        """Put the config and the data back as the sweep's results have them."""
        for name, row in self.rows.items():
            for rate, version in (x.experiment for x in row.results.values()):
                if rate != self.rates[name]:
                    self.switch_rate(name)
                if version != self.data_version:
                    self.change_data()

    def remove(self):
        name, seed = self.chance.choice(list(RATES)), self.chance.choice([None, None, *SEEDS])
        after, row = copy.deepcopy(self.rows), self.rows[name]
        after[name].results = {x: y for x, y in row.results.items() if seed not in (None, x)}
        target = f"{row.name}/seed-{seed}" if seed else row.name
        self.log[-1] += f" {target}"
        must_work = bool(table(after)) and after != self.rows
        self.edit(lambda folder: edit.remove(folder, [target]), after, must_work)
        if not self.rows[name].results and self.chance.random() < 0.7:  # the usual reason for it
            self.switch_rate(name)

    def rename(self):
        name, taken = self.chance.choice(list(RATES)), {row.name for row in self.rows.values()}
        after, old = copy.deepcopy(self.rows), self.rows[name].name
        after[name].name = new = self.chance.choice(sorted({name, *NEW_NAMES} - taken))
        self.log[-1] += f" {old} {new}"
        self.edit(lambda x: edit.rename(x, old, new), after, bool(self.rows[name].results))

    def edit(self, change, after, must_work):
        """Give a command that may be killed or meet a full disk. It is all or nothing."""
        folder = SweepFolder(self.path)
        if not folder.exists():
            return
        number, kind = self.chance.randrange(30), self.chance.choice([KILL, FULL_DISK])
        plan, refused = (self.path / "sweep.json").read_bytes(), False
        with failing_at(number, kind, self.path) as fault:
            try:
                change(folder)
            except jaxmt.InputError:
                refused = True
        self.log[-1] += f" ({kind} at {number})" if fault.has_struck else ""
        folder.plan()
        has_happened = (self.path / "sweep.json").read_bytes() != plan
        if not fault.has_struck:
            assert has_happened != refused and (has_happened or not must_work)
        if has_happened:
            self.rows = after

    def upload(self):
        """Bring the mirror up to date, and perhaps be killed on the way."""
        if not (self.path / "sweep.json").exists():
            return
        number = self.chance.randrange(60)
        with failing_at(number, FULL_DISK, self.mirror) as fault:
            command(self.path, self.mirror, "rows")
        self.log[-1] += f" (cut off at {number})" if fault.has_struck else ""
        self.uploaded = [*(self.uploaded if fault.has_struck else []), copy.deepcopy(self.rows)]
        if fault.has_struck and len(self.uploaded) == 1:
            self.uploaded.insert(0, {name: ModelRow(name) for name in RATES})

    def restore(self):
        """Lose the machine, and go on from the mirror on a new one."""
        if not self.uploaded:
            return
        shutil.rmtree(self.path, ignore_errors=True)
        command(self.path, self.mirror, "rows")
        has_plan = (self.path / "sweep.json").exists()
        found = self.read(self.path) if has_plan else {}
        renamed = SweepFolder(self.path).plan().renamed if has_plan else {}
        safe = set(table(self.uploaded[0]).values())
        for state in self.uploaded:
            has_its_names = all(row.name == renamed.get(x, x) for x, row in state.items())
            needed = {place: x for place, x in table(state).items() if x in safe}
            if has_its_names and needed.items() <= found.items() <= table(state).items():
                break
        else:
            raise AssertionError(f"the sweep never had the state that was restored: {found}")
        self.rows = copy.deepcopy(state)
        for row in self.rows.values():
            row.results = {x: y for x, y in row.results.items() if (row.name, x) in found}
        self.uploaded = [copy.deepcopy(self.rows)]

    def delete_by_hand(self):
        """Lose a trial that the mirror has, go on without the mirror, and then get it back."""
        if not table(self.rows):
            return
        self.undo_changes()
        command(self.path, self.mirror, "rows")
        name, seed = self.chance.choice(sorted(table(self.rows)))
        self.log[-1] += f" {name}/seed-{seed}"
        shutil.rmtree(self.path / name / f"seed-{seed}")
        self.trials_before_kill, others = -1, [x for x in SEEDS if x != seed]
        jaxmt.sweep(self.made_up.config, self.path, self.made_up.settings, seeds=others)
        command(self.path, self.mirror, "rows")
        self.uploaded = [copy.deepcopy(self.rows)]

    def join(self):
        """Report the sweep together with an older copy of it, and then renew that copy."""
        if not table(self.rows):
            return
        if self.in_old_copy:
            expected = [*table(self.rows).values(), *self.in_old_copy]
            joined = self.read(self.path, self.old_copy).values()
            assert {x[1:] for x in joined} == {x[1:] for x in expected}, "a join lost a result"
        shutil.rmtree(self.old_copy, ignore_errors=True)
        shutil.copytree(self.path, self.old_copy)
        self.in_old_copy = list(table(self.rows).values())

    def check(self):
        for row in self.rows.values():
            assert len({x.experiment for x in row.results.values()}) <= 1, "unlike trials in a row"
        if (self.path / "sweep.json").exists():
            assert self.read(self.path) == table(self.rows)


WEIGHTS = collections.Counter(
    run=7,
    remove=3,
    rename=2,
    change=1,
    change_data=1,
    undo_changes=2,
    upload=2,
    restore=3,
    join=2,
    delete_by_hand=2,
)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_no_result_is_lost_and_no_row_mixes_trials(made_up, monkeypatch, seed):
    world = World(made_up, random.Random(seed))
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", world.train)
    monkeypatch.setattr("jaxmt.sweeps.run.write_report", no_report)
    for step in ["run", *world.chance.choices(list(WEIGHTS.elements()), k=STEPS)]:
        world.log.append(step)
        with showing_on_failure(world.log):
            getattr(world, step)()
            world.check()


@contextlib.contextmanager
def showing_on_failure(log):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join(["The steps were:", *log]))
        raise
