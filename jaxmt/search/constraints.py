from jaxmt.search.selection import NO_WORD as NO_WORD  # moved
from jaxmt.search.selection import Constraints as Constraints  # moved
