from jaxmt.training.new_run import set_up, stored_links  # moved  # noqa
