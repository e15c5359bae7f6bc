from jaxmt.runtime.disk_cache import trim_if_due as trim_if_due  # moved  # noqa
from jaxmt.runtime.disk_cache import RECORD as RECORD  # moved
