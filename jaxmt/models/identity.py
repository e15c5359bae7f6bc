"""What tells one model's programs from another's, for those that are stored between commands."""

import hashlib
import json

from jaxmt.config import plugins
from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.runtime import stored
from jaxmt.store.run_folder import Tokenizers

# Arguments of a program, or no concern of one. Trials that differ only in these share programs.
_NOT_TRACED = ("seed", "train.learning_rate", "train.check_memory", "sweep.", "slurm.")


def identity(config: Config, tokenizers: Tokenizers) -> str | None:
    """None where programs are not stored, as with a plugin, which may read anything."""
    if not stored.is_wanted() or plugins.in_use(config):
        return None
    settings = {k: v for k, v in flatten(config).items() if not k.startswith(_NOT_TRACED)}
    text = json.dumps([settings, [x.to_json() for x in tokenizers]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
