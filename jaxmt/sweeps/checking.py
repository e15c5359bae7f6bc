# to delete: call jaxmt.sweeps.dry_run.check_data
from typing import Any

import msgspec

from jaxmt.sweeps.dry_run import check_data


def check(*arguments: Any) -> tuple[Any, str]:
    found, refusal = check_data(*arguments)
    return msgspec.to_builtins(found), refusal
