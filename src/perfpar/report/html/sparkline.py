"""A benchmark's recent results, as an image the size of a word."""

import math
from urllib.parse import quote

from perfpar.report.html.markup import tag
from perfpar.report.views.overview import Spark

_SPARK_SIZE = (130, 24)


def sparkline(spark: Spark | None) -> str:
    known = [] if spark is None else [v for v in spark.values if not math.isnan(v)]
    if spark is None or not known:
        return ""
    width, height = _SPARK_SIZE
    middle = max(known) / 2 + min(known) / 2
    # At least a fifth of the value, so that noise looks like noise.
    span = max(max(known) - min(known), abs(middle) / 5) or 1.0
    step = (width - 8) / max(len(spark.values) - 1, 1)
    points = [
        (f"{4 + n * step:.1f}", f"{height / 2 - (value - middle) / span * (height - 8):.1f}", bad)
        for n, (value, bad) in enumerate(zip(*spark, strict=True))
        if not math.isnan(value)
    ]
    path = " ".join(f"{x},{y}" for x, y, _ in points)
    shapes = [f"<polyline points='{path}' fill='none' stroke='#4a86e8' stroke-width='1.5'/>"]
    shapes.append(f"<circle cx='{points[-1][0]}' cy='{points[-1][1]}' r='2' fill='#4a86e8'/>")
    shapes += [
        f"<path d='M{x} {y}m-3-3l6 6m0-6l-6 6' stroke='#e5484d' stroke-width='2'/>"
        for x, y, bad in points
        if bad
    ]
    size = f"width='{width}' height='{height}'"
    image = f"<svg xmlns='http://www.w3.org/2000/svg' {size}>{''.join(shapes)}</svg>"
    return tag("img", src=f"data:image/svg+xml,{quote(image)}", alt="recent results")
