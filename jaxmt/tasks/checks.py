from jaxmt.tasks.resolution import with_pretrained_architecture as settled  # moved  # noqa
from jaxmt.tasks.settings_checks import merge_and_check as resolve  # moved  # noqa
from jaxmt.tasks.task_checks import SELECTION_SETTINGS as SELECTING  # moved  # noqa
