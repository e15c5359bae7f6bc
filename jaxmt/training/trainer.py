from jaxmt.training.loop import Trainer  # moved  # noqa
