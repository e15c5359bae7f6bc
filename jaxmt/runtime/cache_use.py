from jaxmt.runtime.disk_cache import claim as claim  # moved  # noqa
from jaxmt.runtime.disk_cache import is_users_file as is_users_file  # moved
from jaxmt.runtime.disk_cache import lock_of as lock_of  # moved
from jaxmt.runtime.disk_cache import touch as touch  # moved
from jaxmt.runtime.disk_cache import LOCK_SUFFIX as LOCK_SUFFIX  # moved
