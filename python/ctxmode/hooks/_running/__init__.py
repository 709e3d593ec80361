"""Runs the hooks in the background. A manager without hooks never imports this package, or asyncio."""
