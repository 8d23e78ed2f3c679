"""What `perfpar check` judges for a request."""

import importlib
import re
from dataclasses import dataclass

from perfpar.case import Implementation, Request
from perfpar.errors import UsageError
from perfpar.measure.variant import Variant, variants

SUITES = ("softmax", "sampler", "tokenizer", "decoder", "onnx")


@dataclass(frozen=True)
class CheckPlan:
    """Picklable, so that a worker process builds the variants and this one imports nothing."""

    request: Request
    given: Implementation | None = None  # None: the bundled ones
    cases: str = ""
    backends: str = ""

    def __call__(self) -> list[Variant]:
        request = self.request
        cases = importlib.import_module(f"perfpar.suites.{request.suite}").check_cases(request)
        if self.given:
            implementations = [self.given]
        else:
            bundled = importlib.import_module(f"perfpar.bundled.{request.suite}")
            implementations = bundled.implementations(request)
        chosen = variants(request.suite, cases, implementations)
        for field, wanted, pattern in [
            ("device", request.device, f"^{re.escape(request.device)}$"),
            ("dtype", request.dtype, f"^{re.escape(request.dtype)}$" if request.dtype else ""),
            ("case", self.cases, self.cases),
            ("backend", self.backends, self.backends),
        ]:
            offered = ", ".join(dict.fromkeys(getattr(v.name, field) for v in chosen))
            chosen = [v for v in chosen if re.search(pattern, getattr(v.name, field))]
            if not chosen:
                raise UsageError(
                    f"nothing to check with the {field} {wanted!r}; there is: {offered}"
                )
        return chosen
