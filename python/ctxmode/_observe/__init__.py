"""Says what a manager has done: counts, log records and OpenTelemetry metrics."""
