"""R-Drop beside its baseline on Multi30k, with the global general model of `luong:tuned`.

Run it in a checkout: jaxmt sweep run --config=experiments/rdrop.py
"""

import runpy
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

CHECKOUT = Path(__file__).parents[1]
LUONG = runpy.run_path(str(CHECKOUT / "configs" / "luong.py"))


def get_config() -> ConfigDict:
    config = LUONG["get_config"]("tuned")
    config.plugin = str(CHECKOUT / "examples" / "rdrop.py")
    config.options.alpha = 5.0  # as Liang et al. (2021) have it for translation
    config.train.learning_rate = 0.00316  # the one that the baseline chose in `luong:tuned`
    config.sweep.update(tune="", budget=0, baseline="dropout", seeds=(1, 2))
    return config


def sweep(add: Callable[..., None]) -> None:
    add("dropout", {})
    add("r-drop", {"train.objective": "plugin:rdrop"})
