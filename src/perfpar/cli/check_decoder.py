"""What `perfpar check decoder` prints: the general table, with the layers and the 4-bit loss."""

from typing import TYPE_CHECKING

from rich.table import Table

from perfpar.cli import verdicts
from perfpar.cli.output import out, text
from perfpar.parity import Status

if TYPE_CHECKING:
    from perfpar.case import Request


def _print_layers(outcomes: verdicts.Outcomes) -> None:
    traced = {name: r.verdict.evidence for name, r in outcomes if "by_layer" in r.verdict.evidence}
    if not traced:
        return
    table = Table("error ÷ tolerance", box=None, pad_edge=False)
    for name in traced:
        table.add_column(text(f"{name.case}\n{name.backend}"), justify="right")
    for rows in zip(*(evidence["by_layer"] for evidence in traced.values()), strict=True):
        ratios = [row["error_ratio"] for row in rows]
        cells = [
            text("not finite", "red") if r is None else text(f"{r:.2g}", "red" if r > 1 else "")
            for r in ratios
        ]
        table.add_row(rows[0]["layer"], *cells)
    out.print()
    out.print(table)


def _print_losses(outcomes: verdicts.Outcomes) -> None:
    losses = [(n, r.verdict.metrics) for n, r in outcomes if "quantisation_kl" in r.verdict.metrics]
    if losses:
        out.print("\nWhat quantising loses against the original model (no verdict depends on it):")
    for name, metrics in losses:
        kl, changed = metrics["quantisation_kl"], metrics["quantisation_top1_changed"]
        out.print(text(f"  {name.backend}: KL {kl:.3g}, top-1 agreement {1 - changed:.1%}"))


def report(request: "Request", outcomes: verdicts.Outcomes) -> None:
    records = [record for _, record in outcomes]
    verdicts.print_table(outcomes)
    _print_losses(outcomes)
    _print_layers(outcomes)
    verdicts.print_remarks(outcomes)
    out.print(f"\n{verdicts.totals(records)}")
    if all(
        record.verdict.status is Status.SKIP and "downloaded" in record.verdict.message
        for record in records
    ):
        out.print("`--model small` needs no network.")
