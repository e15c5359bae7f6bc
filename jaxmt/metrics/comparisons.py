from jaxmt.metrics.significance import LEVEL as LEVEL  # moved  # noqa
from jaxmt.metrics.significance import POWER as POWER  # moved
from jaxmt.metrics.significance import MAX_SEEDS as MOST_SEEDS  # moved  # noqa
from jaxmt.metrics.significance import Sample as Sample  # moved
from jaxmt.metrics.significance import Difference as Difference  # moved
from jaxmt.metrics.significance import holm as holm  # moved
