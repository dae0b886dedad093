"""The views of a cohort's held-out slides, still without their tiles."""

from dataclasses import replace

from clear_hpv_assets.report.results import Results, Row, grouped, predictor_of
from clear_hpv_assets.report.slide_view import Concept, Explanation, Share, SlideView, Verdict
from clear_hpv_assets.report.wording import FAITHFUL, MODEL, PAPER, PredictorName

# The fold that shows each slide, by method: the reference fold for an external cohort, else the
# first that tested it. CLAM's splits may test a slide several times.
SHOWN_FOLDS = """
    SELECT cohort, backbone, method, slide_id, min(fold) AS fold
    FROM fractions
    WHERE cohort = $cohort AND backbone = $backbone AND method IN $methods
      AND (NOT $external OR (fold, method) IN (
          SELECT (fold, method) FROM fold_concepts
          WHERE cohort = $cohort AND backbone = $backbone AND is_reference))
    GROUP BY ALL"""


def shown_folds_values(results: Results) -> dict[str, object]:
    """What SHOWN_FOLDS needs: the first backbone, its leading method, and the faithful one."""
    backbone = results.subject.backbones[0]
    methods = list(results.concepts(backbone))
    shown = [method for method in methods if method in (methods[0], FAITHFUL.method)]
    return {"backbone": backbone, "methods": shown, "external": results.external}


def slide_views(results: Results) -> list[SlideView]:
    subject = results.subject
    values = shown_folds_values(results)
    backbone = subject.backbones[0]
    concepts = results.concepts(backbone)
    verdicts = _verdicts(results, backbone, list(concepts))
    shares = grouped(_share_rows(results, values), "slide_id", "method")
    familiarity = grouped(_familiarity(results, backbone, next(iter(concepts), "")), "slide_id")

    views = []
    for slide in results.slides:
        slide_id = slide["slide_id"]
        if slide_id not in verdicts:
            continue
        fold, words = verdicts[slide_id]
        strangeness = familiarity.get(slide_id, [{}])[0]
        views.append(
            SlideView(
                slide_id=slide_id,
                training_cohort=subject.scored_by or subject.cohort,
                backbone=backbone,
                positive_name=subject.positive_name,
                negative_name=subject.negative_name,
                n_tiles=slide["n_tiles"],
                verdicts=words,
                explanations=tuple(
                    _explanation(shares[slide_id, method], concepts[method])
                    for method in concepts
                    if (slide_id, method) in shares
                ),
                held_out_by=fold,
                scan=subject.scans.get((subject.cohort, slide_id)),
                patient_id=slide["patient_id"],
                label=slide["label"],
                unfamiliar_share=strangeness.get("share"),
                unfamiliar=bool(strangeness.get("unfamiliar")),
            )
        )
    return views


def concept_predictors(methods: list[str]) -> list[PredictorName]:
    """The concept predictors to show beside the model. A baseline has plain fractions only."""
    shown = [predictor for predictor in (PAPER, FAITHFUL) if predictor.method in methods]
    if methods and not shown:
        return [
            PredictorName(methods[0], "attention" if methods[0] == "raw_h" else "plain", "rule")
        ]
    return shown


def _verdicts(
    results: Results, backbone: str, methods: list[str]
) -> dict[str, tuple[int | None, tuple[Verdict, ...]]]:
    shown = [MODEL, *concept_predictors(methods)]
    ensemble = "SELECT NULL AS fold, * FROM ensemble_predictions"
    first_fold = """SELECT NULL AS spread, * FROM predictions
        QUALIFY fold = min(fold) OVER (PARTITION BY cohort, backbone, target, slide_id)"""
    rows = results.query(
        f"""FROM ({ensemble if results.external else first_fold})
            WHERE cohort = $cohort AND backbone = $backbone AND target = 'label'
              AND concat_ws(' · ', method, weighting, classifier) IN $recipes""",
        backbone=backbone,
        recipes=[predictor.recipe for predictor in shown],
    )
    rows.sort(key=lambda row: shown.index(predictor_of(row)))
    return {
        slide_id: (
            own[0]["fold"],
            tuple(Verdict(*predictor_of(r), r["score"], r["cutoff"], r["spread"]) for r in own),
        )
        for slide_id, own in grouped(rows, "slide_id").items()
    }


def _share_rows(results: Results, values: dict[str, object]) -> list[Row]:
    return results.query(
        f"""SELECT slide_id, method, fold, concept, name, margin, bias,
                   max(fraction) FILTER (weighting = 'plain') AS of_tiles,
                   max(fraction) FILTER (weighting = 'attention') AS of_attention,
                   max(contribution) AS contribution
            FROM ({SHOWN_FOLDS})
            JOIN fractions USING (cohort, backbone, method, slide_id, fold)
            JOIN fold_concepts USING (cohort, backbone, method, fold, concept)
            JOIN (SELECT cohort, backbone, fold, slide_id, margin, bias FROM predictions
                  WHERE method = 'backbone' AND target = 'label')
                USING (cohort, backbone, fold, slide_id)
            GROUP BY ALL ORDER BY ALL""",
        **values,
    )


def _explanation(rows: list[Row], concepts: list[Concept]) -> Explanation:
    # The name is this fold's: a concept that matches the named one too little has none.
    shares = tuple(
        Share(
            replace(concepts[row["concept"]], name=row["name"]),
            row["of_tiles"],
            row["of_attention"],
            row["contribution"],
        )
        for row in rows
    )
    first = rows[0]
    return Explanation(first["method"], first["fold"], shares, first["margin"], first["bias"])


def _familiarity(results: Results, backbone: str, method: str) -> list[Row]:
    """A slide is unfamiliar when most of the folds that scored it find it so."""
    return results.query(
        """SELECT slide_id, round(avg(unfamiliar_share), 6) AS share,
                  avg(unfamiliar::INTEGER) > 0.5 AS unfamiliar
           FROM familiarity WHERE cohort = $cohort AND backbone = $backbone AND method = $method
           GROUP BY ALL""",
        backbone=backbone,
        method=method,
    )
