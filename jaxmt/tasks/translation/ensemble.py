"""Several translation networks as one, for inference. Its weights are a list of theirs."""

from collections.abc import Sequence

from jaxmt.models.network import Weights
from jaxmt.nn.ensemble import Ensemble
from jaxmt.tasks.translation.network import TranslationNetwork


class EnsembleNetwork:
    identity = None  # its programs are not stored

    def __init__(self, members: Sequence[TranslationNetwork], aligning: Sequence[int]) -> None:
        self._members, self._aligning = members, aligning
        lead = members[aligning[0] if aligning else 0]
        # A member that reads only the ids ignores the spellings that another needs.
        source = max((member.tokenizers[0] for member in members), key=lambda x: x.depth)
        self.config, self.tokenizers = lead.config, (source, lead.tokenizers[1])
        self.for_scoring = next((x for x in members if x.kernels.plain), lead).for_scoring
        self.keeps_history = any(member.keeps_history for member in members)

    def model(self, weights: Sequence[Weights]) -> Ensemble:
        pairs = zip(self._members, weights, strict=True)
        return Ensemble([member.model(own) for member, own in pairs], self._aligning)
