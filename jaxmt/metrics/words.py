from jaxmt.metrics.word_frequency import BUCKETS as BUCKETS  # moved
from jaxmt.metrics.word_frequency import FrequencyBucket as Bucket  # moved  # noqa
from jaxmt.metrics.word_frequency import WordScores as WordScores  # moved
from jaxmt.metrics.word_frequency import word_scores as word_scores  # moved
