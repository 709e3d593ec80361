"""Many turns by several processes on a real store, while workers are killed and the store restarts.

    python -m benches.soak [--turns 1000000] [--workers 4] [--seed 0] [--minutes M] [--plant FAULT] [STORE ...]

`traffic` decides the next step of the `conversations`, `run` hands it to a `worker` on one of the `stores`, and `check`
judges what comes back. `evidence` keeps what a failure leaves, and `faults` has what can be planted to show that the
check fails. `docs/benchmarks.md` has the method.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))
