from jaxmt.metrics.sentence_bleu import RESAMPLES as RESAMPLES  # moved  # noqa
from jaxmt.metrics.sentence_bleu import bleu_counts as bleu_counts  # moved
from jaxmt.metrics.sentence_bleu import bleu_of as bleu_of  # moved
from jaxmt.metrics.sentence_bleu import bleu_of_each as bleu_of_each  # moved
from jaxmt.metrics.sentence_bleu import resampled_by_seed as resampled_by_seed  # moved
from jaxmt.metrics.sentence_bleu import length_buckets as length_buckets  # moved
