"""The errors that ctxmode raises. All derive from `ContextError`, and none carries conversation text."""


class ContextError(Exception):
    """The base of every error that ctxmode raises."""

    #: In a batch, the number of the conversation that failed.
    conversation: int | None = None


class BudgetError(ContextError):
    """Something that must be in the prompt does not fit in the budget."""


class MessageError(ContextError):
    """A message is malformed, or cannot follow the messages before it."""


class ModelError(ContextError):
    """A model's tokenizer cannot be found or loaded."""


class TemplateError(ContextError):
    """A chat template cannot be compiled, or refuses the conversation."""


class SettingsError(ContextError):
    """A setting is unknown, out of range or at odds with another."""


class StoreError(ContextError):
    """A store is unreachable, full or refusing the call."""


class LogError(ContextError):
    """A stored log cannot be read."""


class LogVersionError(LogError):
    """A stored log was written by a newer release of ctxmode. It is left as it is, for that release to go on with."""


class SlotError(ContextError):
    """A slot's key or value is not valid."""


class SlotPermissionError(SlotError):
    """The writer is not allowed to change this slot."""


class NotFoundError(ContextError):
    """Nothing is stored under the given id."""
