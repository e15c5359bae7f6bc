"""Draw the pictures of docs/attention.md from the toy table.

Run `make table`, and then: python -m experiments.pictures runs/luong-toy
"""

import argparse
from pathlib import Path

import jaxmt
from jaxmt.inspection.plots.attention import heat_maps
from jaxmt.inspection.plots.figures import render

FOLDER = Path(__file__).parents[1] / "docs/attention"
SHORT = "the red baker can see Yodutannor here ."
LONG = (
    "the doctors wait here because the young teacher has seen the dog behind a church "
    "and the red baker can hear the sad men ."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    sweep = parser.parse_args().sweep
    windows = "global", "local_m", "local_p"
    models = {name: jaxmt.load(sweep / f"{name}-general/seed-1") for name in windows}
    first = models["global"]
    steps = 50, 150, first.step
    pictures = {
        "one": {"": first.trace([SHORT])[0]},
        "forming": {f"After {x} updates": first.trace([SHORT], checkpoint=x)[0] for x in steps},
        **{name: {"": models[name].trace([LONG])[0]} for name in windows[1:]},
    }
    for name, traces in pictures.items():
        drawing = heat_maps(traces)
        assert drawing
        (FOLDER / f"toy_{name}.png").write_bytes(render(drawing, "png", dpi=110))


if __name__ == "__main__":
    main()
