"""Part 4: compare a run that is killed and resumed with an uninterrupted one, and run the tests of
the models and the search on the device."""

import collections
import re

from experiments.accelerator.part import Part
from jaxmt.runtime import files

GIGABYTES = 2  # device memory for one of pytest's workers
TESTS = ["tests/search", "tests/nn", "--ignore=tests/nn/test_lowering.py"]  # needs no device
TINY_TESTS = ["tests/search/test_sampling.py", "tests/nn/test_outputs.py"]
TINY = ["model.hidden_size=8", "train.steps=200", "model.attention.window=none"]
TINY += ["decode.beam_size=1"]
_OUTCOME = re.compile(r"^\[gw\d+\] \[ *\d+%\] ([A-Z]+) (.*?) *$", re.MULTILINE)


def measure(part: Part) -> None:
    """Run part 4. Only with deterministic kernels must the two runs agree. The comparison with the
    default kernels is recorded, but cannot fail."""
    kinds = {"deterministic": True} | ({} if part.tiny else {"default_kernels": False})
    paths = {name: part.scratch / f"{name}.json" for name in kinds}
    commands = {
        name: part.python(
            *("-m", "experiments.kills", "--kills=2", f"--output={paths[name]}", "--set"),
            *[f"train.deterministic={deterministic}", *(TINY if part.tiny else ())],
        )
        for name, deterministic in kinds.items()
    }
    workers, tests = part.processes_that_fit(GIGABYTES), TINY_TESTS if part.tiny else TESTS
    options = "--verbose", f"--numprocesses={workers}", f"--basetemp={part.scratch / 'tests'}"
    # The machine's other pytest plugins stay out, since they may need packages that it lacks.
    pytest = "-m", "pytest", "-p", "xdist.plugin", "-p", "no:cacheprovider"
    commands["tests"] = part.python(*pytest, *options, *tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

    def observe() -> None:
        part.figures["kills"] = {k: files.read_json(x) for k, x in paths.items() if x.exists()}
        log = part.log("tests")
        text = log.read_text("utf-8", "replace") if log.exists() else ""
        outcomes, total = _OUTCOME.findall(text), re.search(r"\[(\d+) items?\]", text)
        part.figures["tests"] = {
            "arguments": tests,
            "collected": total and int(total[1]),
            **collections.Counter(outcome.lower() for outcome, _ in outcomes),
            "not_passing": [name for outcome, name in outcomes if outcome in ("FAILED", "ERROR")],
        }

    # The tests take longest, so where the device can be shared they begin at once.
    codes = part.run(commands, len(commands) if workers > 1 else 1, observe)
    if "default_kernels" in part.figures["kills"]:
        codes["default_kernels"] = 0
    if part.figures["tests"]["not_passing"]:
        codes.setdefault("tests", 1)
    part.conclude(commands, codes)
