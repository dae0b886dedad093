"""The `metrics` step. It ends by publishing all of a cohort's results at once."""

from collections.abc import Iterator

import pandas as pd
from duckdb import DuckDBPyConnection

from clear_hpv_assets.concepts.settings import in_leading_order
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.cross_fitting import covariates_of, write_cross_fits
from clear_hpv_assets.engine.names import names_notice, write_concepts
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.previews import Description
from clear_hpv_assets.engine.publishing import connect_to, publication_up_to, publish_up_to
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.versions import record_versions
from clear_hpv_assets.evaluation.ablation import concept_ablations
from clear_hpv_assets.evaluation.calibration import calibration, calibration_curve
from clear_hpv_assets.evaluation.comparisons import comparisons
from clear_hpv_assets.evaluation.confounding import concept_sources
from clear_hpv_assets.evaluation.ensemble import ensemble_metrics
from clear_hpv_assets.evaluation.fractions import class_fractions
from clear_hpv_assets.evaluation.metrics import fold_metrics
from clear_hpv_assets.evaluation.subgroups import subgroup_metrics
from clear_hpv_assets.evaluation.summary import summarise
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.headlines import headline_rows
from clear_hpv_assets.store.scored import of_all_folds, read_scored
from clear_hpv_assets.store.tables import write_columns

MISSING = "(missing)"
_MARGINS = """
    SELECT fold, backbone, method, concept, slide_id, patient_id, label AS truth, margin,
           margin_without, cutoff
    FROM {}
    JOIN (SELECT cohort, fold, backbone, slide_id, margin, cutoff FROM {}
          WHERE method = 'backbone' AND target = 'label') USING (cohort, fold, backbone, slide_id)
    JOIN slides USING (cohort, slide_id)
    WHERE cohort = ? AND weighting = 'plain' ORDER BY ALL
"""
_RISKS = """
    SELECT r.*, s.patient_id, o.time, o.value AS event
    FROM survival_risks r
    JOIN slides s USING (cohort, slide_id)
    JOIN outcomes o USING (cohort, slide_id, target)
    WHERE cohort = ? AND o.time IS NOT NULL AND o.value IS NOT NULL ORDER BY ALL
"""


def run(runtime: Runtime, plan: Plan) -> int:
    write_concepts(plan)
    done = write_metrics(plan)
    publish_up_to(plan, graph.METRICS_STEP)
    if notice := names_notice(plan.layout, publication_up_to(plan, graph.METRICS_STEP)):
        runtime.display.say(notice)
    return done


def describe(plan: Plan, fold: int) -> Description:
    rows = headline_rows(plan.layout, [plan.cohort.name])
    aucs = {
        f"{r['backbone']}: AUC of {r['method']}": r["auc"] for r in rows if r["auc"] is not None
    }
    return {"by patient, over all folds": rows} | {
        name: round(auc, 4) for name, auc in aucs.items()
    }


def write_metrics(plan: Plan) -> int:
    if plan.unfinished(graph.CALIBRATION):
        with (
            connect_to(plan, graph.PREDICTIONS) as connection,
            plan.writing(graph.CALIBRATION) as folder,
        ):
            write_cross_fits(plan, read_scored(connection, plan.cohort.name, False), folder)
    if not plan.unfinished(graph.METRICS):
        return 0
    read = graph.FRACTIONS, graph.PREDICTIONS, graph.ENSEMBLE, graph.NAMES, graph.CALIBRATION
    with connect_to(plan, *read) as connection, plan.writing(graph.METRICS) as folder:
        for table, frame in _evaluate(plan, connection):
            write_columns(folder, table, frame)
        record_versions(folder)
    return 1


def _evaluate(
    plan: Plan, connection: DuckDBPyConnection
) -> Iterator[tuple[schemas.Table, pd.DataFrame]]:
    def query(sql: str) -> pd.DataFrame:
        return connection.execute(sql, [plan.cohort.name]).df()

    external, seed = plan.scoring_model is not None, plan.cohort.seed
    scored = read_scored(connection, plan.cohort.name, ensemble=False)
    yield schemas.METRICS, fold_metrics(scored)
    yield schemas.SUMMARY, summarise(scored, external, seed)
    outcomes = scored[scored["target"] != "label"]
    if by_label := [
        summarise(own, external, seed).assign(label=label)
        for label, own in outcomes.groupby("label")
    ]:
        yield schemas.SUMMARY_BY_LABEL, pd.concat(by_label)
    joint = read_scored(connection, plan.cohort.name, ensemble=True) if external else scored
    if external:
        yield schemas.ENSEMBLE_METRICS, ensemble_metrics(joint, seed)
    leading = in_leading_order(plan.cohort.concepts.methods)[0]
    yield schemas.COMPARISONS, comparisons(joint, leading, seed)
    yield from _judge_backbones(plan, joint)

    # An external cohort's concepts are described as its slides' pages show them.
    sources = [of_all_folds(view, external) for view in ("fractions", "predictions")]
    fractions = query(f"FROM {sources[0]} WHERE cohort = ? ORDER BY ALL")
    margins = query(_MARGINS.format(*sources)).astype({"truth": "boolean"})
    yield schemas.CONCEPT_ABLATIONS, concept_ablations(margins, seed)
    yield schemas.CLASS_FRACTIONS, class_fractions(fractions, _groups(plan), seed)
    yield schemas.CONCEPT_SOURCES, concept_sources(fractions, query("FROM slides WHERE cohort = ?"))

    if len(risks := query(_RISKS)):
        # statsmodels is slow to load.
        from clear_hpv_assets.evaluation.survival import concordance, hazard_ratios, kaplan_meier

        patients = risks.drop_duplicates("patient_id")
        covariates = covariates_of(plan, patients["slide_id"]).set_index(patients["patient_id"])
        ratios = hazard_ratios(risks, covariates)
        yield schemas.SURVIVAL, concordance(risks, seed).merge(ratios)
        yield schemas.SURVIVAL_CURVES, kaplan_meier(risks)


def _judge_backbones(
    plan: Plan, joint: pd.DataFrame
) -> Iterator[tuple[schemas.Table, pd.DataFrame]]:
    """Their calibration and their subgroups, where there are labels."""
    own = joint.query("method == 'backbone' and target == 'label'").dropna(subset="truth")
    groups = _subgroups(plan)
    overall, curves, subgroups = [], [], []
    for backbone, rows in own.groupby("backbone"):
        keys = {"backbone": backbone}
        patients = rows.groupby("patient_id")[["probability", "truth"]].mean().dropna()
        if len(patients):  # A model of the first release has no probabilities.
            overall.append(keys | calibration(patients))
            curves.append(pd.DataFrame(calibration_curve(patients)).assign(**keys))
        subgroups.append(subgroup_metrics(rows, groups, plan.cohort.seed).assign(**keys))
    if overall:
        yield schemas.CALIBRATION, pd.DataFrame(overall)
        yield schemas.CALIBRATION_CURVE, pd.concat(curves)
    if subgroups:
        yield schemas.SUBGROUP_METRICS, pd.concat(subgroups)


def _subgroups(plan: Plan) -> pd.DataFrame:
    entries = [slide.entry for slide in plan.embedded.values()]
    has_sites = len({entry.site for entry in entries}) > 1
    rows = [
        (entry.slide_id, grouping, value or MISSING)
        for entry in entries
        for grouping, value in (
            ({_sites_name(plan): entry.site} if has_sites else {}) | entry.groups
        ).items()
    ]
    return pd.DataFrame(rows, columns=["slide_id", "grouping", "value"])


def _sites_name(plan: Plan) -> str:
    """`site`, unless a column of that name is grouped by, which may well be the tumour's."""
    return "hospital site" if "site" in plan.cohort.group_by else "site"


def _groups(plan: Plan) -> pd.DataFrame:
    words = {True: "positive", False: "negative", None: None}
    rows = []
    for entry in (slide.entry for slide in plan.embedded.values()):
        classes = {"label": entry.label} | entry.outcomes
        values = entry.groups | {name: words[value] for name, value in classes.items()}
        rows += [(entry.slide_id, entry.patient_id, *each) for each in values.items() if each[1]]
    return pd.DataFrame(rows, columns=["slide_id", "patient_id", "grouping", "value"])
