"""The figures of `./dev bench`, in a JSON file that separate runs of it add to."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

FORMAT = 1


def default_file(program: Path) -> Path:
    return program.absolute().parents[1] / "bench.json"


@dataclass
class Series:
    """One contender's figures for one piece of work, one from each round."""

    measured: str  # When the benchmark began; series that share it took turns.
    values: list[float] = field(default_factory=list)
    absent: str = ""  # Why there are none.

    @property
    def median(self) -> float:
        return statistics.median(self.values)


@dataclass
class Results:
    processor: str = ""
    peak: dict[str, float] = field(default_factory=dict)  # What peers/peak.py prints.
    # By row, with a case after a slash where it has several, and then by contender.
    series: dict[str, dict[str, Series]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            stored = json.loads(file.read_text(encoding="utf-8-sig"))
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
            series = {
                key: {name: Series(**one) for name, one in by_name.items()}
                for key, by_name in stored["series"].items()
            }
            return cls(stored["processor"], stored["peak"], series)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SystemExit(
                f"error: cannot read results from {file}: {error}\n"
                "  fix: name a file that ./dev bench wrote"
            ) from error

    def write(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(f"{file}.partial")
        partial.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n")
        partial.replace(file)

    def take(self, newer: "Results") -> None:
        """Its series replace those of the same work and contender."""
        if self.processor and newer.processor != self.processor:
            raise SystemExit(
                f"error: figures from {newer.processor} do not go with those from {self.processor}"
                "\n  fix: give another --output"
            )
        self.processor = newer.processor
        self.peak |= newer.peak
        for key, by_name in newer.series.items():
            self.series.setdefault(key, {}).update(by_name)

    def of(self, key: str, contender: str, measured: str) -> Series:
        """The series to add to; one from an earlier run gives way."""
        by_name = self.series.setdefault(key, {})
        if contender not in by_name or by_name[contender].measured != measured:
            by_name[contender] = Series(measured)
        return by_name[contender]
