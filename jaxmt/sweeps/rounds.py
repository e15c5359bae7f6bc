# to delete: import jaxmt.sweeps.run in place of this module
import sys

from jaxmt.sweeps import run
from jaxmt.sweeps.run import *  # noqa

sys.modules[__name__] = run
