from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    """One figure, and the bound that it must keep, if any."""

    name: str
    value: float
    unit: str
    detail: str = ""  # the raw figures behind a ratio
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return not (too_low or too_high)

    def __str__(self) -> str:
        bounds = [
            f"{sign} {bound:g}" for sign, bound in ((">=", self.at_least), ("<=", self.at_most)) if bound is not None
        ]
        verdict = f"  [{'met' if self.met else 'MISSED'}: {', '.join(bounds)}]" if bounds else ""
        return f"{self.name}: {self.value:.3g} {self.unit}{verdict}" + (f"\n    {self.detail}" if self.detail else "")
