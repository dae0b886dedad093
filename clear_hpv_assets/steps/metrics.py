"""The `metrics` step. It ends by publishing all of a cohort's results at once."""

from collections.abc import Iterator

import pandas as pd
from duckdb import DuckDBPyConnection

from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.names import names_notice, write_concepts
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.previews import Description
from clear_hpv_assets.engine.publishing import connect_to, publication_up_to, publish_up_to
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.evaluation.ablation import concept_ablations
from clear_hpv_assets.evaluation.confounding import concept_sources
from clear_hpv_assets.evaluation.ensemble import ensemble_metrics
from clear_hpv_assets.evaluation.fractions import class_fractions
from clear_hpv_assets.evaluation.metrics import fold_metrics
from clear_hpv_assets.evaluation.summary import summarise
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.headlines import headline_rows
from clear_hpv_assets.store.tables import write_columns

_NULLABLE = {"truth": "boolean", "label": "boolean"}
_SCORED = """
    SELECT p.*, s.patient_id, s.label, if(p.target = 'label', s.label, o.value) AS truth
    FROM {} p
    JOIN slides s USING (cohort, slide_id)
    LEFT JOIN outcomes o USING (cohort, slide_id, target)
    WHERE cohort = ? ORDER BY ALL
"""
_MARGINS = """
    SELECT fold, backbone, method, concept, slide_id, patient_id, label AS truth, margin,
           margin_without
    FROM {}
    JOIN (SELECT cohort, fold, backbone, slide_id, margin FROM {}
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
    return {"all folds together" if plan.cohort.scored_by else "mean over folds": rows} | {
        name: round(auc, 4) for name, auc in aucs.items()
    }


def write_metrics(plan: Plan) -> int:
    if not plan.unfinished(graph.METRICS):
        return 0
    with (
        connect_to(
            plan, graph.FRACTIONS, graph.PREDICTIONS, graph.ENSEMBLE, graph.NAMES
        ) as connection,
        plan.writing(graph.METRICS) as folder,
    ):
        for table, frame in _evaluate(plan, connection):
            write_columns(folder, table, frame)
    return 1


def _evaluate(
    plan: Plan, connection: DuckDBPyConnection
) -> Iterator[tuple[schemas.Table, pd.DataFrame]]:
    def query(sql: str) -> pd.DataFrame:
        return connection.execute(sql, [plan.cohort.name]).df()

    external, seed = plan.scoring_model is not None, plan.cohort.seed
    scored = query(_SCORED.format("predictions")).astype(_NULLABLE)
    yield schemas.METRICS, fold_metrics(scored)
    yield schemas.SUMMARY, summarise(scored, external, seed)
    outcomes = scored[scored["target"] != "label"]
    if by_label := [
        summarise(own, external, seed).assign(label=label)
        for label, own in outcomes.groupby("label")
    ]:
        yield schemas.SUMMARY_BY_LABEL, pd.concat(by_label)
    if external:
        joint = query(_SCORED.format("ensemble_predictions")).astype(_NULLABLE)
        yield schemas.ENSEMBLE_METRICS, ensemble_metrics(joint, seed)

    # An external cohort's concepts are described as its slides' pages show them.
    sources = [
        f"(SELECT 0 AS fold, * FROM ensemble_{view})" if external else view
        for view in ("fractions", "predictions")
    ]
    fractions = query(f"FROM {sources[0]} WHERE cohort = ? ORDER BY ALL")
    margins = query(_MARGINS.format(*sources)).astype({"truth": "boolean"})
    yield schemas.CONCEPT_ABLATIONS, concept_ablations(margins, seed)
    yield schemas.CLASS_FRACTIONS, class_fractions(fractions, _groups(plan), seed)
    yield schemas.CONCEPT_SOURCES, concept_sources(fractions, query("FROM slides WHERE cohort = ?"))

    if len(risks := query(_RISKS)):
        # statsmodels is slow to load.
        from clear_hpv_assets.evaluation.survival import concordance, kaplan_meier

        yield schemas.SURVIVAL, concordance(risks, seed)
        yield schemas.SURVIVAL_CURVES, kaplan_meier(risks)


def _groups(plan: Plan) -> pd.DataFrame:
    words = {True: "positive", False: "negative", None: None}
    rows = []
    for entry in (slide.entry for slide in plan.embedded.values()):
        classes = {"label": entry.label} | entry.outcomes
        values = entry.groups | {name: words[value] for name, value in classes.items()}
        rows += [(entry.slide_id, entry.patient_id, *each) for each in values.items() if each[1]]
    return pd.DataFrame(rows, columns=["slide_id", "patient_id", "grouping", "value"])
