"""Failures of our own that the user's program survives, as TensorFlow's path is taken instead."""

from __future__ import annotations

import collections

# What went wrong lately. The tests require it to stay empty.
recent: collections.deque[str] = collections.deque(maxlen=100)


def record(what: str, cause: object) -> str:
    """Returns the message for the user."""
    recent.append(message := f"tf_convxla: {what} failed: {cause}")
    return message
