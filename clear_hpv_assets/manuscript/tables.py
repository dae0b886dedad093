"""The cohort by class, and the supplementary tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from clear_hpv_assets.cohorts.ids import grouped
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.spreadsheet import Rows, with_header
from clear_hpv_assets.report.subgroups import place
from clear_hpv_assets.report.wording import percent, without_folders
from clear_hpv_assets.store.scored import of_all_folds
from clear_hpv_assets.store.views import literal


def cohort_table(plan: Plan, results: Results) -> Rows:
    """By patient. Of a value that differs between a patient's slides, the first counts."""
    entries = [slide.entry for slide in plan.pick(sorted(plan.first_tested))]
    patients = list(grouped(entries, lambda entry: entry.patient_id).values())
    names = {True: results.subject.positive_name, False: results.subject.negative_name}
    columns = [("All", patients)] + [
        (name, own)
        for label, name in names.items()
        if (own := [patient for patient in patients if patient[0].label is label])
    ]
    groups = [own for _, own in columns]
    rows: list[Sequence[object]] = [
        ["Characteristic", *(name for name, _ in columns)],
        ["Patients", *map(len, groups)],
        ["Slides", *(sum(map(len, own)) for own in groups)],
    ]
    tiles = [[plan.embedded[e.slide_id].bag.n_tiles for p in own for e in p] for own in groups]
    rows += _numbers("Tiles per slide", tiles)
    firsts = [[patient[0] for patient in own] for own in groups]
    if any(entry.site for entry in entries):
        rows.append(["Sites", *(len({e.site for p in own for e in p} - {None}) for own in groups)])
    for name in plan.cohort.covariates:
        values = [[entry.covariates[name] for entry in own] for own in firsts]
        if any(isinstance(value, float) for value in values[0]):
            rows += _numbers(name, values)
        elif name not in plan.cohort.group_by:
            rows += _categories(name, values)
    for name in plan.cohort.group_by:
        rows += _categories(name, [[entry.groups[name] for entry in own] for own in firsts])
    for name, outcome in plan.cohort.outcomes.items():
        words = {True: "yes", False: "no", None: None}
        rows += _categories(name, [[words[e.outcomes[name]] for e in own] for own in firsts])
        if outcome.time:
            unit = f" in {outcome.time_unit}" if outcome.time_unit else ""
            title = f"Time to {name} or last follow-up{unit}"
            rows += _numbers(title, [[entry.times[name] for entry in own] for own in firsts])
    return rows


def supplement(results: Results) -> dict[str, Rows]:
    """By sheet. Those without rows are left out."""

    def rows(source: str, where: str = "true", columns: str = "* EXCLUDE (cohort)") -> Rows:
        sql = f"SELECT {columns} FROM {source} WHERE cohort = $cohort AND {where} ORDER BY ALL"
        return with_header(results.query(sql))

    external = results.external
    leading = next(iter(results.concepts(results.subject.backbones[0])), "")
    fold = "" if external else "fold, "
    predictions, fractions = (of_all_folds(view, external) for view in ("predictions", "fractions"))
    pooled = "COLUMNS('^(backbone|method|weighting|classifier|target|level|n|.*_pooled.*)$')"
    slides = [
        {name: value for name, value in slide.items() if name != "cohort"}
        | {"reason": slide["reason"] and without_folders(slide["reason"])}
        for slide in results.slides
    ]
    sheets = {
        "Slides": with_header(slides),
        "Predictions": rows(
            f"{predictions} JOIN slides USING (cohort, slide_id)",
            "method = 'backbone' AND target = 'label'",
            f"backbone, slide_id, patient_id, label, {fold}probability, predicted, score, cutoff",
        ),
        "Metrics": rows("ensemble_metrics") if external else rows("summary", columns=pooled),
        "Comparisons": rows("comparisons"),
        "Calibration": rows("calibration"),
        "Calibration curve": rows("calibration_curve"),
        "Subgroups": rows("subgroup_metrics"),
        "Survival": rows("survival"),
        "Concepts": rows(
            "concepts LEFT JOIN concept_ablations USING (cohort, backbone, method, concept)"
        ),
        "Fractions by group": rows("class_fractions"),
        "Fractions by slide": rows(
            fractions,
            f"method = {literal(leading)}",
            f"backbone, method, weighting, slide_id, {fold}concept, fraction, "
            "calibrated_contribution",
        ),
    }
    return {title: own for title, own in sheets.items() if own}


def _numbers(title: str, by_column: Sequence[Sequence[object]]) -> Iterator[list[str]]:
    def cell(values: Sequence[object]) -> str:
        known = np.array([value for value in values if value is not None], float)
        if not len(known):
            return ""
        quartiles = np.quantile(known, [0.5, 0.25, 0.75])
        digits = (f"{q:.0f}" if abs(q) >= 100 else f"{q:.3g}" for q in quartiles)
        return "{} ({} to {})".format(*digits)

    yield [f"{title}, median (quartiles)", *map(cell, by_column)]
    if None in by_column[0]:
        yield _counts(None, by_column)


def _categories(title: str, by_column: Sequence[Sequence[object]]) -> Iterator[list[str]]:
    yield [f"{title}, n (%)"]
    counts = Counter(by_column[0])
    for value in sorted(counts, key=lambda v: (v is None, place(str(v), counts[v]))):
        yield _counts(value, by_column)


def _counts(value: object, by_column: Sequence[Sequence[object]]) -> list[str]:
    cells = (f"{own.count(value)} ({percent(own.count(value) / len(own))})" for own in by_column)
    return [f"  {'missing' if value is None else value}", *cells]
