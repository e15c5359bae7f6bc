# to delete: the old methods of Task, until no caller is left
# ruff: noqa
# mypy: ignore-errors
import pkgutil

from jaxmt.runtime.errors import InputError
from jaxmt.tasks import data_checks, settings_checks, splits, traits


def _find(name):
    return pkgutil.resolve_name(f"jaxmt.{name}")


def _trait(function):
    return property(lambda self: function(self.config))


class OldMethods:
    sides = _trait(traits.side_names)
    is_neural = _trait(lambda config: not traits.is_ngram_model(config))
    links_words = _trait(traits.aligns_words)
    translates = _trait(traits.translates)
    needs_unknown_targets = _trait(traits.is_word_language_model)
    needs_unknown_words = _trait(traits.needs_unknown_words)
    reads_files = _trait(traits.sources_are_files)
    text_sides = _trait(traits.text_sides)
    lacks_training_data = _trait(traits.lacks_training_data)
    takes_updates = _trait(traits.takes_updates)
    chooses_alignment = _trait(traits.chooses_alignment)

    @property
    def page(self):
        if traits.is_encoder_decoder(self.config):
            return "attention"
        return "curves" if traits.has_source(self.config) else "token_probabilities"

    def check_parent(self, parent):
        settings_checks.check_parent_context(self.config, parent.config(), str(parent.path))

    def check_sources(self, lines, name):
        splits.check_sources(self.config, lines, name)

    def find_split(self, name):
        return splits.find_split(self.config, name)

    def needs_moses(self, side):
        return traits.uses_moses(self.config, side)

    def normalized(self, lines, name):
        return splits.normalized_targets(self.config, lines, name)

    def open_data(self, run=None):
        return self.data.open(run)

    def data_key(self):
        return self.data.key()

    def network(self, tokenizers):
        return self.model.network(tokenizers)

    def engine(self, tokenizers, devices):
        if self.ngrams:
            return self.ngrams.evaluator(tokenizers).engine
        return self.evaluator.for_network(self.network(tokenizers), devices).engine

    def estimate(self, engine, data):
        model = self.ngrams.estimate(engine.network.tokenizers, data)
        return model, model.arrays(), model.ngrams

    def cost(self, data):
        return self.model.cost(data)

    def dev_scores(self, engine, weights, dev, run):
        return self.evaluator(self.config, engine).dev_scores(weights, dev, run)

    def evaluate(self, engine, weights, splits, run, name=""):
        words = _find("tasks.dictionary:dictionary_for")(run, self.config) if name else None
        return (
            self.evaluator(self.config, engine)
            .evaluate(weights, splits, run, name, words)
            .to_json()
        )

    def scoring_notices(self, splits):
        return data_checks.scoring_notices(self.config, splits)

    def default_alignment(self):
        return traits.default_alignment(self.config)

    def alignment_is_a_guess(self, run):
        return traits.alignment_is_a_guess(run)

    def restore(self, runs, checkpoint):
        import types

        model = self.evaluator.restore(self.config, runs[0], checkpoint)
        return types.SimpleNamespace(**vars(model), engine=model.evaluator.engine)

    def read_weights(self, run, step, network):
        import jax

        if self.ngrams:
            return self.ngrams.read(run, step)
        return jax.device_put(run.checkpoints.restore(step, "weights", network.weight_shapes))
