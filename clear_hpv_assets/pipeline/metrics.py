"""The `metrics` step. It ends by publishing all of a cohort's results at once."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from duckdb import DuckDBPyConnection

from clear_hpv_assets.evaluation.confounding import concept_sources
from clear_hpv_assets.evaluation.ensemble import ensemble, ensemble_metrics
from clear_hpv_assets.evaluation.fractions import class_fractions
from clear_hpv_assets.evaluation.metrics import fold_metrics
from clear_hpv_assets.evaluation.summary import summarise
from clear_hpv_assets.pipeline.names import with_names
from clear_hpv_assets.pipeline.plan import UNIT_STEPS, Plan, Trained
from clear_hpv_assets.pipeline.splitting import slides_publication
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.database import publish
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.publication import Publication, load_publication
from clear_hpv_assets.store.tables import write_columns
from clear_hpv_assets.store.views import connect

_SCORED = """
    SELECT p.*, s.patient_id, s.label, if(p.target = 'label', s.label, o.value) AS truth
    FROM predictions p
    JOIN slides s USING (cohort, slide_id)
    LEFT JOIN outcomes o USING (cohort, slide_id, target)
    WHERE cohort = ? ORDER BY ALL
"""
_RISKS = """
    SELECT r.*, s.patient_id, o.time, o.value AS event
    FROM survival_risks r
    JOIN slides s USING (cohort, slide_id)
    JOIN outcomes o USING (cohort, slide_id, target)
    WHERE cohort = ? AND o.time IS NOT NULL AND o.value IS NOT NULL ORDER BY ALL
"""


def publish_results(plan: Plan) -> int:
    layout, name = plan.layout, plan.cohort.name
    plan.require("embeddings", [plan.prepared])
    plan.require("predictions", [unit.predictions for unit in plan.units])
    plan.require("concept_atlas", map(plan.atlas, plan.cohort.backbones))
    publication = _publication(plan)
    to_do = not is_finished(plan.metrics)
    if to_do:
        shown = {name: publication}
        if plan.training:
            shown[plan.training.publication.cohort] = plan.training.publication
        sources = [*(u.predictions for u in plan.units), *map(plan.atlas, plan.cohort.backbones)]
        with connect(layout, shown) as connection, writing_output(plan.metrics, sources) as folder:
            for table, frame in _evaluate(plan, connection):
                write_columns(folder, table, frame)
    publication = publication.showing(layout, "metrics", [plan.metrics])
    former = load_publication(layout, name)
    if former and former.key == publication.key and former.is_whole(layout):
        publication = replace(publication, folders=former.folders | publication.folders)
    publish(layout, publication)
    return int(to_do)


def _publication(plan: Plan) -> Publication:
    layout, backbones = plan.layout, plan.cohort.backbones
    publication = replace(slides_publication(plan), key=plan.metrics.name)
    folders = {step: [getattr(unit, step) for unit in plan.units] for step in UNIT_STEPS}
    folders |= {"splits": [plan.splits], "atlas": [plan.atlas(name) for name in backbones]}
    for step, own in folders.items():
        publication = publication.showing(layout, step, own)
    if plan.training:
        training = plan.training.publication
        return replace(publication, scored_by=training.cohort, training_key=training.key)
    elbows = [elbow for backbone in backbones for elbow in plan.elbows(backbone)]
    publication = publication.showing(layout, "elbow", elbows)
    return with_names(Trained(plan, publication))


def _evaluate(
    plan: Plan, connection: DuckDBPyConnection
) -> Iterator[tuple[schemas.Table, pd.DataFrame]]:
    def query(sql: str) -> pd.DataFrame:
        return connection.execute(sql, [plan.cohort.name]).df()

    external, seed = plan.training is not None, plan.cohort.seed
    scored = query(_SCORED).astype({"truth": "boolean", "label": "boolean"})
    yield schemas.METRICS, fold_metrics(scored)
    yield schemas.SUMMARY, summarise(scored, external, seed)
    outcomes = scored[scored["target"] != "label"]
    if by_label := [
        summarise(own, external, seed).assign(label=label)
        for label, own in outcomes.groupby("label")
    ]:
        yield schemas.SUMMARY_BY_LABEL, pd.concat(by_label)
    if external:
        joint = ensemble(scored)
        yield schemas.ENSEMBLE_PREDICTIONS, joint
        yield schemas.ENSEMBLE_METRICS, ensemble_metrics(joint, seed)

    fractions = query("FROM fractions WHERE cohort = ? ORDER BY ALL")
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
