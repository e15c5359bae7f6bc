"""What tells one model's programs from another's, for those that are stored between commands."""

import hashlib
import json

from ml_collections import ConfigDict

from jaxmt.config import plugins
from jaxmt.config.merging import flatten
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.system import stored

# Arguments of a program, or no concern of one. Trials that differ only in these share programs.
_NOT_TRACED = ("seed", "train.learning_rate", "train.check_memory", "sweep.", "slurm.")


def identity(config: ConfigDict, tokenizers: Tokenizers) -> str | None:
    """None where programs are not stored, as with a plugin, which may read anything."""
    if not stored.is_wanted() or plugins.in_use(config):
        return None
    settings = {k: v for k, v in flatten(config).items() if not k.startswith(_NOT_TRACED)}
    text = json.dumps([settings, [x.to_json() for x in tokenizers]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
