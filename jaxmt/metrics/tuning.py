from jaxmt.metrics.reranking import bleu_under as bleu_under  # moved
from jaxmt.metrics.reranking import tune_weights as tune  # moved  # noqa
