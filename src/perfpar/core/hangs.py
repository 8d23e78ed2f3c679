"""Giving up on code that keeps hanging: dozens more waits would tell nothing new."""

from dataclasses import dataclass

from perfpar.errors import Cause


@dataclass
class Hangs:
    most: int = 3
    in_a_row: int = 0

    def note(self, cause: Cause | None) -> None:
        """How a try has ended. None is for one that was answered."""
        self.in_a_row = self.in_a_row + 1 if cause is Cause.TIMED_OUT else 0

    @property
    def are_too_many(self) -> bool:
        return self.in_a_row >= self.most
