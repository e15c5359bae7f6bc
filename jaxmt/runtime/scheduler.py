from jaxmt.runtime.slurm import SQUEUE as SQUEUE  # moved  # noqa
from jaxmt.runtime.slurm import TIMEOUT_SECONDS as TIMEOUT_SECONDS  # moved
from jaxmt.runtime.slurm import BRIEF_SECONDS as BRIEF_SECONDS  # moved
from jaxmt.runtime.slurm import run_command as ask  # moved  # noqa
from jaxmt.runtime.slurm import Attempt as Attempt  # moved
from jaxmt.runtime.slurm import current_attempt as own_attempt  # moved  # noqa
from jaxmt.runtime.slurm import has_ended as has_ended  # moved
