"""Subgroups of patients: their order, and those in which the model does better or worse."""

import re

from clear_hpv_assets.evaluation.subgroups import FEWEST_FOR_AUC_TEST
from clear_hpv_assets.report.results import Results, Row, grouped
from clear_hpv_assets.report.wording import decimal, p_value

SIGNIFICANT = 0.05
NOTABLE_GAP = 0.1
"""In AUC. Few patients cannot prove such a gap, and a reader should still hear of it."""


def by_grouping(results: Results, backbone: str) -> dict[str, list[Row]]:
    """The sites last. Ranges are in order, and other groups by size."""
    rows = results.rows("subgroup_metrics", backbone=backbone)
    found = grouped(sorted(rows, key=lambda row: row["grouping"] == "site"), "grouping")
    return {
        name: sorted(own, key=lambda row: place(row["value"], row["n"]))
        for name, own in found.items()
    }


def place(value: str, size: int) -> tuple[bool, float, int, str]:
    """Sorts the groups of one column."""
    start = float("-inf") if value.startswith("under ") else float("inf")
    if number := re.fullmatch(r"(-?\d+\.?\d*(e[+-]\d+)?)( to under .*| and over)?", value):
        start = float(number[1])
    return value == "(missing)", start, -size, value


def standing_out(results: Results, backbone: str) -> list[Row]:
    """For each grouping that has one, the group that differs most clearly from the others."""
    found = []
    for rows in by_grouping(results, backbone).values():
        if clear := [row for row in rows if row["p"] is not None and row["p"] < SIGNIFICANT]:
            found.append(min(clear, key=lambda row: (round(row["p"], 12), row["n"])))
    return found


def _lagging(rows: list[Row]) -> Row | None:
    counts = [f"n_{side}{end}" for side in ("positive", "negative") for end in ("", "_elsewhere")]
    large = (row for row in rows if min(map(row.__getitem__, counts)) >= FEWEST_FOR_AUC_TEST)
    lagging = (row for row in large if row["auc_elsewhere"] - row["auc"] >= NOTABLE_GAP)
    return min(lagging, key=lambda row: row["auc"], default=None)


def cautions(results: Results, backbone: str) -> list[str]:
    names = results.subject.positive_name, results.subject.negative_name

    def figures(row: Row, end: str) -> str:
        parts = [] if row[f"auc{end}"] is None else [f"AUC {decimal(row[f'auc{end}'])}"]
        sides = ("recall", "positive", "found"), ("specificity", "negative", "cleared")
        for name, (rate, side, verb) in zip(names, sides, strict=True):
            if n := row[f"n_{side}{end}"]:
                parts.append(f"{round(row[rate + end] * n)} of {n} {name} {verb}")
        return ", ".join(parts)

    def both(row: Row) -> str:
        own, others = figures(row, ""), figures(row, "_elsewhere")
        return f"In \u201c{row['value']}\u201d: {own}. In all others: {others}."

    clear = {row["grouping"]: row for row in standing_out(results, backbone)}
    sentences = []
    for name, rows in by_grouping(results, backbone).items():
        if row := clear.get(name):
            sentences.append(
                f"It does not do equally well by {name} ({p_value(row['p'])}). {both(row)}"
            )
        elif row := _lagging(rows):
            sentences.append(
                f"It may not do equally well by {name}, though that could be chance. {both(row)}"
            )
    return sentences
