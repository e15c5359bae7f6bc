from jaxmt.training.run import score_again  # moved  # noqa
