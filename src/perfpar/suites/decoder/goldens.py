"""Writing a decoder's goldens, and knowing which weights a check against them is about."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from perfpar.core.case import PreparedCase, not_timed
from perfpar.core.context import Context
from perfpar.core.formatting import quantity
from perfpar.core.verdict import Status, Verdict
from perfpar.originals import weights_case
from perfpar.originals.formats.gguf import is_gguf
from perfpar.originals.goldens import write_goldens
from perfpar.originals.reference import CausalReference
from perfpar.suites.decoder.settings import DecoderSettings

WRITING = "write_goldens"


def weights_of_program(context: Context) -> Iterator[str]:
    """A program may take no notice of the name that it is sent, and load one of its arguments."""
    arguments = getattr(getattr(context.loaded, "connection", None), "arguments", ())
    for word in arguments[1:]:
        path = Path(word.rpartition("=")[2]).expanduser()
        is_checkpoint = path.name and any(path.glob("*.safetensors"))
        if is_checkpoint or (path.is_file() and is_gguf(str(path))):
            yield str(path)


def prepare_writing(
    settings: DecoderSettings, folder: Path, precisions: tuple[str, ...], context: Context
) -> PreparedCase:
    def write() -> Verdict:
        compared = Verdict(Status.PASS)
        if settings.weights:
            compared = weights_case.prepare(settings.model, settings.weights, context).judge()
        if not compared.passed:
            return compared.about("no goldens were written")
        texts = ["main", *["long"] * settings.needs_long_text()]
        references = {
            text: CausalReference(settings.model_for(text), None, context.progress)
            for text in texts
        }
        write_goldens(folder, references, precisions, settings.context)
        size = quantity(
            sum(x.stat().st_size for t in texts for x in folder.glob(f"{t}-*")), "bytes"
        )
        wrote = f"wrote {size} to {folder}, for {', '.join(precisions)}"
        return replace(compared, message="\n".join(filter(None, [compared.message, wrote])))

    context.output_devices.add(context.device)  # no engine runs, so none runs elsewhere
    return PreparedCase(not_timed, write)
