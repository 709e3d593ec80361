"""Where a model can take over from the built-in summarizer, slot extractor and recall.

A hook is any callable of the right shape, plain or ``async``. It runs in the background, and whatever it raises,
returns or fails to return, the conversation goes on with the built-in behaviour.
"""

from ctxmode.hooks._openai import OpenAIEmbedder, OpenAIExtractor, OpenAISummarizer
from ctxmode.hooks._protocols import Embedder, Extraction, SlotExtractor, Summarizer, Turns

__all__ = [
    "Embedder",
    "Extraction",
    "OpenAIEmbedder",
    "OpenAIExtractor",
    "OpenAISummarizer",
    "SlotExtractor",
    "Summarizer",
    "Turns",
]
