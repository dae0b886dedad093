"""The views of a cohort's held-out slides, still without their tiles."""

from dataclasses import replace

from clear_hpv_assets.model.calibrator import Calibrator
from clear_hpv_assets.report.results import Results, Row, grouped, predictor_of
from clear_hpv_assets.report.slide_view import (
    UNSTABLE_BELOW,
    Concept,
    Explanation,
    Share,
    SlideView,
    Verdict,
)
from clear_hpv_assets.report.wording import ATLAS, FAITHFUL, MODEL, PAPER, PredictorName


def shown(view: str, external: bool) -> str:
    """The rows of a view by fold that slides' pages show, for `$cohort` and `$backbone`.

    They are the ensemble's for an external cohort, and else those of the first fold that tested the
    slide. CLAM's splits may test a slide several times.
    """
    own = "cohort = $cohort AND backbone = $backbone"
    if external:
        return f"(SELECT NULL::INTEGER AS fold, * FROM ensemble_{view} WHERE {own})"
    first = f"SELECT slide_id, min(fold) AS fold FROM predictions WHERE {own} GROUP BY ALL"
    return f"(FROM {view} SEMI JOIN ({first}) USING (slide_id, fold) WHERE {own})"


def concept_predictors(methods: list[str]) -> list[PredictorName]:
    """The concept predictors to show beside the model. A baseline has plain fractions only."""
    featured = [each for each in (ATLAS, PAPER, FAITHFUL) if each.method in methods][:2]
    if methods and not featured:
        return [
            PredictorName(methods[0], "attention" if methods[0] == "raw_h" else "plain", "rule")
        ]
    return featured


def slide_views(results: Results) -> list[SlideView]:
    subject, backbone = results.subject, results.subject.backbones[0]
    concepts = results.concepts(backbone)
    predictors = concept_predictors(list(concepts))
    verdicts = grouped(_verdict_rows(results, backbone, [MODEL, *predictors]), "slide_id")
    shares = grouped(_share_rows(results, backbone), "slide_id", "method")
    familiarity = grouped(
        results.query(
            f"FROM {shown('familiarity', results.external)} WHERE method = $method",
            backbone=backbone,
            method=next(iter(concepts), ""),
        ),
        "slide_id",
    )

    calibrators, views = results.calibrators(backbone), []
    for slide in (each for each in results.slides if each["slide_id"] in verdicts):
        slide_id = slide["slide_id"]
        model, strangeness = verdicts[slide_id][0], familiarity.get(slide_id, [{}])[0]
        calibrator = calibrators.get(model["fold"], Calibrator())
        probability = calibrator.probability(model["margin"])
        own = Verdict(*MODEL, probability, calibrator.probability_cutoff, model.get("spread"))
        views.append(
            SlideView(
                slide_id=slide_id,
                training_cohort=subject.scored_by or subject.cohort,
                backbone=backbone,
                positive_name=subject.positive_name,
                negative_name=subject.negative_name,
                n_tiles=slide["n_tiles"],
                verdicts=(own, *map(_verdict, verdicts[slide_id][1:])),
                explanations=tuple(
                    _explanation(
                        shares[slide_id, each.method], concepts[each.method], calibrator.slope
                    )
                    for each in predictors
                ),
                margin=calibrator.log_odds(model["margin"]),
                bias=None if model["bias"] is None else calibrator.log_odds(model["bias"]),
                score=model["score"],
                held_out_by=model["fold"],
                scan=subject.scans.get((subject.cohort, slide_id)),
                patient_id=slide["patient_id"],
                label=slide["label"],
                unfamiliar_share=strangeness.get("unfamiliar_share"),
                unfamiliar=bool(strangeness.get("unfamiliar")),
            )
        )
    return views


def _verdict(row: Row) -> Verdict:
    return Verdict(*predictor_of(row), row["score"], row["cutoff"], row.get("spread"))


def _verdict_rows(results: Results, backbone: str, predictors: list[PredictorName]) -> list[Row]:
    rows = results.query(
        f"""FROM {shown("predictions", results.external)}
            WHERE target = 'label'
              AND concat_ws(' · ', method, weighting, classifier) IN $recipes""",
        backbone=backbone,
        recipes=[predictor.recipe for predictor in predictors],
    )
    return sorted(rows, key=lambda row: predictors.index(predictor_of(row)))


def _share_rows(results: Results, backbone: str) -> list[Row]:
    return results.query(
        f"""SELECT slide_id, method, concept, overlap,
                   max(fraction) FILTER (weighting = 'plain') AS of_tiles,
                   max(fraction) FILTER (weighting = 'attention') AS of_attention,
                   max(contribution) AS contribution
            FROM {shown("fractions", results.external)}
            LEFT JOIN fold_concepts USING (cohort, backbone, method, fold, concept)
            GROUP BY ALL ORDER BY ALL""",
        backbone=backbone,
    )


def _explanation(rows: list[Row], concepts: list[Concept], slope: float) -> Explanation:
    shares = []
    for row in rows:
        concept = concepts[row["concept"]]
        if row["overlap"] is not None and row["overlap"] < UNSTABLE_BELOW:
            concept = replace(concept, name=None, differs=True)
        contribution = row["contribution"] and slope * row["contribution"]
        shares.append(Share(concept, row["of_tiles"], row["of_attention"], contribution))
    return Explanation(rows[0]["method"], tuple(shares))
