from jaxmt.data.alignments import LinkFile  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import Alignments as Aligned  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import check_aligner  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import align  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import links_of_selected_pairs as of_selected_pairs  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import write_arrays  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import read_arrays  # moved  # noqa  # fmt: skip
from jaxmt.data.alignments import learn_dictionary  # moved  # noqa  # fmt: skip
