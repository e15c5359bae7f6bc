"""Start the accelerator check, once it is sure that its imports will succeed."""

import sys

from experiments.accelerator import needs

if lacking := needs.missing():
    print(
        f"accelerator: this Python lacks {', '.join(lacking)}. Install requirements.txt or, "
        "without a network, bring what `python -m experiments.accelerator.pack` packs.",
        file=sys.stderr,
    )
    sys.exit(2)
# Such a version may well work, and the time on a rented machine is better spent on trying it.
if versions := needs.unsupported():
    print(f"Warning: jaxmt is not tested with {', '.join(versions)}.", file=sys.stderr)

from experiments.accelerator import check

check.run_as_command()
