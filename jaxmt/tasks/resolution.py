"""From the settings that a user gives to the one `Config` that a run is trained with.

Resolving has three steps:

1. `merge_and_check` applies the settings to the defaults, and refuses those that conflict.
2. `automatic.py` chooses the values of the settings that are "auto".
3. `with_pretrained_architecture` fills in the sizes that a pretrained model dictates.

A single run takes all three in `resolve_for_run`. A sweep takes the second for all its rows
together, and the third for each trial. Later stages use the resulting config as it is.
"""

from collections.abc import Collection

from jaxmt.config.merging import Settings, flatten
from jaxmt.config.schema import AUTO, Config
from jaxmt.models.pretrained import models as pretrained
from jaxmt.store import migrate
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import automatic
from jaxmt.tasks.settings_checks import merge_and_check


def resolve_for_run(settings: Settings, overridden_keys: Collection[str], run: RunFolder) -> Config:
    """Return the final config of a single run, from complete `settings` that may still say "auto".

    Resolving those may read the training data. A `run` that already has a checkpoint or a result
    keeps its earlier automatic choices. It also keeps any default that jaxmt has since changed,
    unless the command line sets that key, as `overridden_keys` says.
    """
    flat, kept = flatten(settings), {}
    if run.has_begun():
        stored = flatten(run.config())
        flat |= migrate.former_defaults(run.first_format(), stored, flat, overridden_keys)
        kept = {key: stored[key] for key in run.automatic() if flat[key] == AUTO}
    flat, unmeasured = automatic.TableChoices([flat])(flat, kept)
    measured = automatic.choose_from_data(merge_and_check(flat), unmeasured)
    return with_pretrained_architecture(merge_and_check(flat, measured), run)


def with_pretrained_architecture(config: Config, run: RunFolder | None = None) -> Config:
    """Return `config` with the sizes and layers of model.pretrained, if it names such a model.

    They are read from `run` if that has a checkpoint or a result, so that the pretrained model's
    files are no longer needed.
    """
    if not config.model.pretrained:
        return config
    begun_run = run if run and run.has_begun() else None
    return merge_and_check(config, pretrained.architecture(config, begun_run))
