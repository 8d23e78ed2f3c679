"""Student's t distribution."""

from functools import lru_cache


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: int, error_rate: float) -> float:
    """The half-width, in standard errors, of an interval that misses this often."""
    from scipy.special import stdtrit  # a fraction of the time that scipy.stats takes to import

    return float(stdtrit(degrees_of_freedom, 1 - error_rate / 2))
