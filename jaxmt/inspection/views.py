"""The measurements that `jaxmt inspect` can print and add to a run's page."""

from jaxmt.inspection.ablation import Ablation
from jaxmt.inspection.diagnosis import Diagnosis
from jaxmt.inspection.divergence import Divergence
from jaxmt.inspection.head_statistics import HeadStatistics
from jaxmt.inspection.worst_lines import WorstLines

View = Ablation | HeadStatistics | Diagnosis | WorstLines | Divergence
