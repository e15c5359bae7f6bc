from jaxmt.runtime.escaping import printable as printable  # moved  # noqa
from jaxmt.runtime.escaping import one_line as one_line  # moved
from jaxmt.runtime.escaping import printable_json as printable_json  # moved
from jaxmt.runtime.escaping import guard_output as guard_output  # moved
from jaxmt.runtime.escaping import MessageGuard as MessageGuard  # moved
