"""Keeps sessions in stores: their logs, the cache of recent ones, request ids, lasting slots and the archive."""
