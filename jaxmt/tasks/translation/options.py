"""The options that a search or a sampler is compiled for."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    beam_size: int
    nbest: int
    length_penalty: float
    coverage_penalty: float
    max_length_ratio: float
    max_length_extra: int
    peaks: bool = True  # whether anything will read them


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    temperature: float
    top_k: int
    top_p: float
    max_length_ratio: float
    max_length_extra: int
