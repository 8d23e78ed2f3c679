"""Engines in any language: a child process that serves a contract. See docs/protocol.md."""

from perfpar.measure.child.contracts import Command
from perfpar.measure.child.process import ChildError, stop_children

__all__ = ["ChildError", "Command", "stop_children"]
