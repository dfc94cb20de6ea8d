"""The measurements that compare.py stores and publish.py shows."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

PRECISIONS = ["f32", "bf16"]


@dataclass
class Row:
    """One model in one precision. The dictionaries go by program, and one of those is cohort."""

    model: str
    precision: str
    rounds_ms: dict[str, list[float]]
    memory_mb: dict[str, float]
    gflop: float = 0  # that cohort does in a step
    peak_gflops: float = 0

    def step_ms(self, program: str) -> float:
        return statistics.median(self.rounds_ms[program])

    def peers(self) -> list[str]:
        return [name for name in self.rounds_ms if name != "cohort"]

    def speed(self) -> float:
        """As a multiple of the fastest peer's."""
        return min(map(self.step_ms, self.peers())) / self.step_ms("cohort")

    def memory_share(self) -> float:
        """Of the leanest peer's."""
        return self.memory_mb["cohort"] / min(self.memory_mb[name] for name in self.peers())

    def peak_share(self) -> float:
        return 1000 * self.gflop / self.step_ms("cohort") / self.peak_gflops


def load(path: Path) -> list[Row]:
    return [Row(**fields) for fields in json.loads(path.read_text())]


def store(path: Path, row: Row) -> None:
    rows = {
        (each.model, each.precision): each for each in [*(load(path) if path.exists() else []), row]
    }
    lines = ",\n".join(json.dumps(asdict(each)) for each in rows.values())
    path.write_text(f"[\n{lines}\n]\n")
