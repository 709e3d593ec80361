"""`python -m ctxmode`."""

from ctxmode.cli import main

raise SystemExit(main())
