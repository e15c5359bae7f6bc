from jaxmt.sweeps.plan import make_plan as make_plan  # moved
from jaxmt.sweeps.schedule import schedule as schedule  # moved
