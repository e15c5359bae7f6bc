from jaxmt.nn.transformer.sublayers import Shape as Shape  # moved
from jaxmt.nn.transformer.sublayers import Weighting as Weighting  # moved
