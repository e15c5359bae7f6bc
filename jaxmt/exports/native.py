from jaxmt.exports.export import average  # moved  # noqa
from jaxmt.exports.export import export  # moved  # noqa
