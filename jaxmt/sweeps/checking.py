# to delete: call jaxmt.sweeps.dry_run.check_data
import dataclasses
from typing import Any

from jaxmt.sweeps.dry_run import check_data


def check(*arguments: Any) -> tuple[Any, str]:
    found, refusal = check_data(*arguments)
    return dataclasses.asdict(found), refusal
