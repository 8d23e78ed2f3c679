"""What a user has asked a decoder to be held to."""

from dataclasses import dataclass, replace

from perfpar.errors import Skip, UsageError
from perfpar.originals.goldens import Goldens
from perfpar.originals.model import Model
from perfpar.suites.decoder import long_context


@dataclass(frozen=True)
class DecoderSettings:
    model: str
    weights: str | None = None
    context: int | None = None
    rewinds: bool | None = None  # None leaves it to the decoder's own attribute
    goldens: Goldens | None = None

    def model_for(self, text: str) -> Model:
        """With the "main" text or the "long" one."""
        if self.goldens:
            return self.goldens.model(text, self.weights or self.model)
        model = Model.find(self.model, self.weights)
        if text == "long":
            return long_context.lengthened(model, self.context)
        return replace(model, length=min(model.context, self.context or model.context))

    def long_lengths(self) -> list[int]:
        """The longest first."""
        model = self.model_for("main") if self.goldens else Model.described(self.model)
        if self.context and model.positions and self.context > model.positions:
            limit = f"{model.positions:,} positions"
            raise UsageError(f"the option 'context' is past the model's {limit}")
        return long_context.lengths_wanted(replace(model, length=None), self.context)

    def needs_long_text(self) -> bool:
        try:
            return bool(self.long_lengths())
        except Skip:  # which each case then reports
            return False
