# to delete: call jaxmt.sweeps.dry_run.check_data
import msgspec
from typing import Any

from jaxmt.sweeps.dry_run import check_data


def check(*arguments: Any) -> tuple[Any, str]:
    found, refusal = check_data(*arguments)
    return msgspec.to_builtins(found), refusal
