"""Converts other providers' messages to and from the OpenAI chat messages that a session holds.

`anthropic` and `responses` each offer `to_chat`, `from_chat` and `request`. Neither needs the provider's SDK.
"""
