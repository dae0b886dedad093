"""Subgroups of patients: their order, and those in which the model does better or worse."""

import re

from clear_hpv_assets.report.results import Results, Row, grouped
from clear_hpv_assets.report.wording import decimal, p_value

SIGNIFICANT = 0.05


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


def cautions(results: Results, backbone: str) -> list[str]:
    names = results.subject.positive_name, results.subject.negative_name

    def figures(row: Row, end: str) -> str:
        parts = [] if row[f"auc{end}"] is None else [f"AUC {decimal(row[f'auc{end}'])}"]
        sides = ("recall", "positive", "found"), ("specificity", "negative", "cleared")
        for name, (rate, side, verb) in zip(names, sides, strict=True):
            if n := row[f"n_{side}{end}"]:
                parts.append(f"{round(row[rate + end] * n)} of {n} {name} {verb}")
        return ", ".join(parts)

    return [
        f"It does not do equally well by {row['grouping']} ({p_value(row['p'])}). In "
        f"\u201c{row['value']}\u201d: {figures(row, '')}. In all others: "
        f"{figures(row, '_elsewhere')}."
        for row in standing_out(results, backbone)
    ]
