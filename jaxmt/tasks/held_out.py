from jaxmt.tasks.splits import check_subword_lengths as check_held_out  # moved  # noqa
from jaxmt.tasks.splits import is_held_out  # moved  # noqa
from jaxmt.tasks.splits import load_held_out  # moved  # noqa
from jaxmt.tasks.splits import load_held_out_again  # moved  # noqa
from jaxmt.tasks.splits import needs_download  # moved  # noqa
from jaxmt.tasks.splits import select_split as given  # moved  # noqa
from jaxmt.tasks.splits import tokenized_split as locate  # moved  # noqa
