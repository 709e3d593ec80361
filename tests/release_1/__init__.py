"""What release 1 (commit 30427543cbea1c6217c0290e634715dcff9df7d4) stored, printed in its manual and exported.

The `test_release_1_*.py` files hold every later release to this record. `make.py` wrote `stores/`, `manual/` and
`interface.json` while running under release 1. Never edit those or make them with a later release: when a test fails,
it is the library that has to change.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
