from jaxmt.runtime.files import expand_user as expanded  # moved  # noqa
from jaxmt.runtime.files import literal_path as literal  # moved  # noqa
from jaxmt.runtime.files import path_from_environment as from_environment  # moved  # noqa
