"""Support for I/O and threads: drivers that run flows, safety across `fork`, and a periodic background thread."""
