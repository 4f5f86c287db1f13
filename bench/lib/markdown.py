"""Tables as the documentation has them."""

from collections.abc import Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(title: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Empty where there are no rows."""
    if not rows:
        return ""
    cells = [[str(cell) for cell in row] for row in (heads, ["---"] * len(heads), *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    return f"### {title}\n\n" + "\n".join(lines) + "\n\n"
