from jaxmt.sweeps.plan import with_choices_from_data as with_choices_from_data  # moved
