from jaxmt.sweeps.resources import room_for as room_for  # moved
