"""The numbers that a verdict may carry beside its status."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str  # its key in `Verdict.metrics`, and in the name of its benchmark
    label: str
    unit: str = ""
    higher_is_better: bool = False

    def spell(self, value: float) -> str:
        return format(value, ".1%" if self.unit == "share" else ".2g")


# In the order in which tables show them.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("max_abs_error", "largest absolute error"),
        Metric("max_rel_error", "largest relative error"),
        Metric("max_log_error", "largest error in log space"),
        Metric("total_variation", "total variation"),
        Metric("kl", "KL divergence", "nats"),
        Metric("top1", "top-1", "share", higher_is_better=True),
        Metric("top5", "top-5", "share", higher_is_better=True),
        Metric("quantisation_kl", "KL divergence from the original", "nats"),
        Metric("quantisation_top1_changed", "top-1 tokens changed", "share"),
        Metric("peak_memory", "peak memory", "bytes"),
    )
}
PEAK_MEMORY = METRICS["peak_memory"]
QUANTISATION_LOSS = (METRICS["quantisation_kl"], METRICS["quantisation_top1_changed"])
