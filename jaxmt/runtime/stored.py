from jaxmt.runtime.trace_cache import turn_off as turn_off  # moved  # noqa
from jaxmt.runtime.trace_cache import is_turned_on as is_wanted  # moved  # noqa
from jaxmt.runtime.trace_cache import load_or_make as kept  # moved  # noqa
from jaxmt.runtime.trace_cache import checksum_of_code as checksum_of_code  # moved
