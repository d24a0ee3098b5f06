"""Draws the Transformer's results in a benchmark's JSON file as an SVG chart."""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

GROUPS = {
    "transformer": "Test matrix, against torch.compile in a CUDA graph",
    "transformer_shapes": "Other shapes, with a feed-forward width of 4 times the width",
    "sentences": "MiniLM's shape, against transformers compiled in float16",
    "transformer_long": "Long sequences, against cuDNN and cuBLAS",
}
WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH, LINE = 760, 16, 270, 350, 18
INK, FAINT, BAR = "#1f2328", "#59636e", "#c2551f"

Row = dict[str, Any]


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def label(row: Row) -> str:
    if "heads" not in row:
        return f"{row['name']}, {row['length']} tokens"
    causal = ", causal" * row["causal"]
    return f"{row['batch']} x {row['length']} x {row['width']}, {row['heads']} head{'s' * (row['heads'] > 1)}{causal}"


def draw_group(title: str, rows: list[Row], top: float, scale: float) -> Iterator[str]:
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    yield text(MARGIN, top, title + (f": {mean:.2f}x on the mean" if len(rows) > 1 else ""), 'font-weight="bold"')
    for line, row in enumerate(rows, start=1):
        y, length = top + line * LINE, row["ratio"] * scale
        taken = f"{row['kiln_s']:.2f} s" if "kiln_s" in row else f"{row['kiln_us']:,.0f} µs"
        yield text(BARS_LEFT - 8, y, label(row), 'text-anchor="end"')
        yield f'<rect x="{BARS_LEFT}" y="{y - 11:.0f}" width="{length:.1f}" height="13" fill="{BAR}"/>'
        yield text(BARS_LEFT + max(length, scale) + 6, y, f"{row['ratio']:.2f}x")
        yield text(WIDTH - MARGIN, y, taken, f'text-anchor="end" fill="{FAINT}"')
    yield f'<path d="M{BARS_LEFT + scale:.1f} {top + 5:.0f}v{len(rows) * LINE + 1}" stroke="{INK}"/>'


def draw(document: dict[str, Any]) -> str:
    if document.get("format") != "kiln-bench" or document.get("version") != 1:
        raise ValueError("it is not version 1 of the benchmark's format")
    parts = {name: document["parts"].get(name, {"rows": []})["rows"] for name in GROUPS}
    groups = {name: timed for name, rows in parts.items() if (timed := [row for row in rows if row.get("ratio")])}
    if not groups:
        raise ValueError("it has no Transformer that was timed beside a peer")
    scale = BARS_WIDTH / math.ceil(max(row["ratio"] for rows in groups.values() for row in rows))
    machine = document["machine"]
    shapes = [
        text(MARGIN, 26, "Kiln's speed, as a multiple of PyTorch's", 'font-size="16" font-weight="bold"'),
        text(
            MARGIN,
            44,
            f"{machine['device']}, torch {machine['torch']}. Shapes are batch x length x width; times are Kiln's.",
            f'fill="{FAINT}"',
        ),
    ]
    top = 74
    for name, rows in groups.items():
        shapes += draw_group(GROUPS[name], rows, top, scale)
        top += (len(rows) + 2) * LINE
    size = f'width="{WIDTH}" height="{top - LINE}"'
    heading = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([heading, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="what `python -m bench` wrote")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/transformer.svg"), help="(%(default)s)")
    arguments = parser.parse_args()
    try:
        chart = draw(json.loads(arguments.results.read_text(encoding="utf-8-sig")))
        arguments.output.write_text(chart, encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(f"{arguments.results}: {error}")


if __name__ == "__main__":
    main()
