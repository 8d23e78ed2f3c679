"""Conversations, and the text that a model's chat template makes of them."""

import json
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from perfpar.errors import Cause, Skip, Stopped, missing_extra
from perfpar.system.hub import model_file

_SETTINGS = "tokenizer_config.json"
_EXCHANGES = [
    ["Hello"],
    ["What is a fjord?", "A long, narrow inlet."],
    ["Name a colour.", "Green.", "And another?"],
    ["One", "Two", "Three", "Four", "Five", "Six", "Seven"],
    [" space before", " and here", "space after "],
    ["\nline before", "line after\n", "\t both \n\n"],
    ["two\n\nparagraphs\r\nand  spaces", "  both  "],
    ["", "", "after nothing"],
    ["<b>\"Café\" & 'tea'</b> {{ x }} %s {0} \\n 語🙂", "Oui."],
]
_SYSTEM_MESSAGES = [None, "Answer briefly.", " Be kind.\n", ""]


class Conversation(NamedTuple):
    messages: list[dict[str, str]]
    add_generation_prompt: bool


def conversations() -> list[Conversation]:
    found = []
    for contents, system, prompted in product(_EXCHANGES, _SYSTEM_MESSAGES, (True, False)):
        turns = [] if system is None else [("system", system)]
        turns += [(("user", "assistant")[n % 2], content) for n, content in enumerate(contents)]
        found.append(Conversation([{"role": r, "content": c} for r, c in turns], prompted))
    return found


def _read(model: str, filename: str) -> str:
    """A file of the model, or one beside its tokenizer.json. Empty if there is none."""
    folder = str(Path(model).parent) if Path(model).is_file() else model
    try:
        return model_file(folder, filename).read_text(encoding="utf-8-sig")
    except Skip as absence:
        # Every model on the hub has settings, so a template may be in those that did not come.
        if absence.cause is Cause.NO_DOWNLOAD and filename == _SETTINGS:
            raise
        return ""


def _template_and_tokens(model: str) -> tuple[str, dict[str, Any]]:
    config = json.loads(_read(model, _SETTINGS) or "{}")
    template = _read(model, "chat_template.jinja") or config.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if not template:
        raise Skip(f"found no chat template for {model}")
    if "added_tokens_decoder" not in config:  # the older layout
        config |= json.loads(_read(model, "special_tokens_map.json") or "{}")
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    return template, tokens


def renderer(model: str) -> Callable[[Conversation], str | None]:
    """As `transformers` renders. None stands for a conversation that is not allowed."""
    if reason := missing_extra("jinja2") or missing_extra("transformers"):
        raise Skip(reason, Cause.REFERENCE)
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import render_jinja_template

    def unusable(error: Exception) -> Stopped:
        return Stopped(f"the chat template of {model} is not usable: {error}", Cause.REFERENCE)

    try:
        template, tokens = _template_and_tokens(model)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise unusable(error) from error

    def render(conversation: Conversation) -> str | None:
        messages, prompted = conversation
        try:
            rendered = render_jinja_template(
                [messages], chat_template=template, add_generation_prompt=prompted, **tokens
            )
        except Exception as error:  # a template may raise whatever Python can
            if type(error) is TemplateError:  # by `raise_exception`; Jinja raises its subclasses
                return None
            raise unusable(error) from error
        return str(rendered[0][0])

    return render
