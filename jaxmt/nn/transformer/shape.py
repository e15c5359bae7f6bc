from jaxmt.nn.transformer.sublayers import Shape as Shape  # moved  # noqa
from jaxmt.nn.transformer.sublayers import Weighting as Weighting  # moved  # noqa
