"""A network that is built only if one of its programs has to be traced."""

import functools
from collections.abc import Callable
from typing import Any

from jaxmt.config.schema import Config
from jaxmt.models.identity import identity
from jaxmt.runtime import stored
from jaxmt.runtime.programs import jax_settings
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.task import network_of


class DeferredNetwork:
    """Importing Flax and building a model take longer than translating a line."""

    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        self.config, self.tokenizers = config, tokenizers
        self.identity = identity(config, tokenizers)
        self.keeps_history, self.weight_shapes = stored.kept(
            self.identity and (self.identity, "outline", jax_settings()),
            lambda: (self.built.keeps_history, self.built.weight_shapes),
        )

    @functools.cached_property
    def built(self) -> Any:
        return network_of(self.config, self.tokenizers)

    def model(self, weights: Any) -> Any:
        return self.built.model(weights)

    def for_scoring(self, program: Callable) -> Callable:
        return self.built.for_scoring(program)
