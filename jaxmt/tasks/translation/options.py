"""The options that a search or a sampler is compiled for."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What search and sampling have in common, besides the length limit."""

    min_length: int = 0
    no_repeat_ngram: int = 0
    frame: tuple[int, int] = (0, 0)  # how many ids come before and after a source's own


@dataclasses.dataclass(frozen=True)
class SearchOptions(Rules):
    beam_size: int
    nbest: int
    length_penalty: float
    coverage_penalty: float
    max_length_ratio: float
    max_length_extra: int
    peaks: bool = True  # whether anything will read them


@dataclasses.dataclass(frozen=True)
class SamplingOptions(Rules):
    max_length_ratio: float
    max_length_extra: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    epsilon: float = 0.0
