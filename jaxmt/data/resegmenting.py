from jaxmt.data.batches import GROWTH_SAMPLE as MEASURED  # moved  # noqa  # fmt: skip
from jaxmt.data.batches import GROWTH_DEVIATIONS as DEVIATIONS  # moved  # noqa  # fmt: skip
from jaxmt.data.batches import ResegmentedBatches  # moved  # noqa  # fmt: skip
