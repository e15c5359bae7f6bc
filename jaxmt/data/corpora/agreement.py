from jaxmt.data.synthetic.agreement import T  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import NOUNS  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import PREDICATES  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import PREPOSITIONS  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import ADVERBS  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import DISTANCES  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import SENTENCES_PER_DISTANCE as FRAMES  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import SIZES  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import MinimalPair as Pair  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import pairs  # moved  # noqa  # fmt: skip
from jaxmt.data.synthetic.agreement import corpus  # moved  # noqa  # fmt: skip
