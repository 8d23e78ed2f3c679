"""The key that a user has asked to be sent, and keeping it out of all that a server says."""

import json
import os
from dataclasses import dataclass, field
from urllib.parse import quote

from perfpar.errors import Cause, Skip

HOW_TO_SEND = "name the environment variable that holds it with --option api_key_env=NAME"
_SHORTEST_SECRET = 12  # a key such as EMPTY is a word that a model may write
_KEPT_CHARACTERS = 300


@dataclass(frozen=True)
class ApiKey:
    variable: str = ""
    value: str = field(default="", repr=False)

    @classmethod
    def from_environment(cls, variable: str | None) -> "ApiKey":
        if variable is None:
            return cls()
        value = os.environ.get(variable, "").strip()
        if not (value and value.isascii() and value.isprintable()):
            # Without the name, in whose place the key itself may have been typed.
            what = "holds a character that no key has" if value else "is empty or not set"
            raise Skip(f"the environment variable that api_key_env names {what}", Cause.NOT_FOUND)
        return cls(variable, value)

    def redact(self, text: str) -> str:
        """Servers repeat the key in their errors, logs and redirects, each with its own escapes."""
        in_json = json.dumps(self.value)[1:-1]
        spellings = self.value, in_json, in_json.replace("/", r"\/"), quote(self.value, safe="")
        for spelling in filter(None, dict.fromkeys(spellings)):
            text = text.replace(spelling, f"${self.variable}")
        return text

    def excerpt(self, text: str) -> str:
        return " ".join(self.redact(text).split())[:_KEPT_CHARACTERS]

    def redact_reply(self, text: str) -> str:
        return self.redact(text) if len(self.value) >= _SHORTEST_SECRET else text


NO_KEY = ApiKey()
