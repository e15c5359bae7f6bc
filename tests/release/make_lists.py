"""How lists/ was written, by the code of the first release (commit e84430c).

The files are never made anew: a test that fails against them has found a broken promise. This
script is their record, and runs only against that commit, whose internals it reads.
"""

import json
import math
import re

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import merge
from jaxmt.config.settings import SETTINGS
from tests.release import surface

# Of the settings that take a pattern. The corpora's names are added from theirs.
EXAMPLES = {
    "data.corpus": ["multi30k", "multi30k_raw", "tfds:wmt14_translate/de-en"],
    "slurm.partition": ["gpu,long"],
    "slurm.account": ["lab-1"],
    "slurm.options": ["--qos=long --exclusive"],
}


def describe(key, setting):
    known = {"default": setting.default}
    bounds = {name: getattr(setting, name) for name in ("least", "above", "most", "below")}
    known |= {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
    named = [x for x in setting.form[0].split("|") if re.fullmatch(r"\w+", x)]
    takes = [*setting.choices, *["plugin:Mine"] * setting.pluggable, *named, *EXAMPLES.get(key, [])]
    return known | ({"takes": takes} if takes else {})


def variants(name):
    try:
        load_experiment(f"{name}:?")
    except jaxmt.InputError as error:
        return re.split("there (?:are|is) ", str(error))[1].split(", ")


def recipes():
    folder, found = surface.config_folder(), {}
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).as_posix().removesuffix(".py")
        own = {f"{name}:{x}": checked(f"{name}:{x}") for x in variants(name)}
        found |= {name: next(x for x in own if own[x] == checked(name)), **own}
    return found


def checked(config):
    """The recipe as the tests read it, which must be what the release resolves."""
    recipe, experiment = surface.recipe(config), load_experiment(config)
    assert list(recipe["rows"]) == [row.name for row in experiment.rows]
    base = surface.flatten(jaxmt.default_config()) | recipe["settings"]
    assert base == surface.flatten(merge(experiment.config, {"plugin": ""}))
    for row in experiment.rows:
        resolved = surface.flatten(merge(experiment.config, row.overrides, {"plugin": ""}))
        reuses = {"reuses": list(row.reuses)} if row.reuses else {}
        assert base | recipe["rows"][row.name] == resolved | reuses
    return recipe


def as_text(value, depth, indent=""):
    """JSON with a line for each key, down to `depth`."""
    if not (depth and isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + " "
    lines = [
        f"{inner}{json.dumps(key)}: {as_text(x, depth - (key != 'rows'), inner)}"
        for key, x in value.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main():
    (folder := surface.HERE / "lists").mkdir()
    for name, content, depth in [
        ("commands", surface.commands(), 2),
        ("names", surface.names(), 1),
        ("settings", {key: describe(key, x) for key, x in SETTINGS.items()}, 1),
        ("recipes", recipes(), 2),
    ]:
        (folder / f"{name}.json").write_text(as_text(content, depth) + "\n", "utf-8")


if __name__ == "__main__":
    main()
