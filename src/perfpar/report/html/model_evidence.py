"""A model's verdict: the mistake that it names or could not see, and whose the error is."""

from collections.abc import Iterator

from perfpar.core.metric import METRICS, QUANTISATION_LOSS
from perfpar.core.verdict import Verdict
from perfpar.report.html.markup import Html, caption, muted, notice, table, tag


def model_parts(verdict: Verdict) -> Iterator[Html]:
    kept = verdict.evidence
    if suspect := kept.get("suspect"):
        yield notice(tag("span", tag("b", "The suspect: "), suspect), "bad")
    if (unseen := kept.get("suspects_unseen")) is not None:
        ruled_out = f"It rules out {len(kept.get('suspects_seen', ()))} usual mistakes."
        listed = tag("ul", *(tag("li", each) for each in unseen), css="small") if unseen else ""
        rest = " These are too faint:" if unseen else " None of those that were tried is too faint."
        yield tag(
            "div", tag("h3", "What this PASS could not have seen"), caption(ruled_out, rest), listed
        )
    if any(loss.name in verdict.metrics for loss in QUANTISATION_LOSS):
        yield _engine_and_quantiser(verdict)


def _engine_and_quantiser(verdict: Verdict) -> Html:
    metrics, (lost, changed) = verdict.metrics, QUANTISATION_LOSS
    errors = {
        "The engine, against exact arithmetic on these weights": (
            metrics.get("kl"),
            1 - metrics["top1"] if "top1" in metrics else None,
        ),
        "The quantiser, against the original": (metrics.get(lost.name), metrics.get(changed.name)),
    }
    rows = [
        [
            whose,
            *(
                muted("not measured") if x is None else m.spell(x)
                for m, x in zip(QUANTISATION_LOSS, pair, strict=True)
            ),
        ]
        for whose, pair in errors.items()
    ]
    header = ["", f"{METRICS['kl'].label} ({lost.unit})", changed.label]
    how = caption("Only the engine's error is judged.")
    return tag("div", tag("h3", "Whose error it is"), table(header, rows, "small whose"), how)
