from jaxmt.sweeps.trials import Corpora as Corpora  # moved
