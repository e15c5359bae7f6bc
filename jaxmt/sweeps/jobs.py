from jaxmt.sweeps.perform import perform as perform  # moved
