"""The tables of docs/results.md, from whole runs: `python -m benchmarks.accuracy DATA STUDY`.

DATA is the folder of test data. STUDY is made if need be, and keeps the runs.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import normalized_mutual_info_score

from clear_hpv_assets import Study
from clear_hpv_assets.concepts.settings import method_names
from clear_hpv_assets.mil.settings import backbone_names

SEEDS, SHUFFLES = range(3), range(5)

_KIND = "split_part(cohort, '-', 1) AS kind"
_RESULTS = f"""
    WITH results AS (
        SELECT {_KIND}, *, auc_pooled - max(auc_pooled) FILTER (method = 'backbone')
                                        OVER (PARTITION BY cohort, backbone) AS gain
        FROM summary WHERE target = 'label' AND level = 'patient'
    )"""
_QUERIES = {
    "AUC: the mean over seeds, the lowest and the highest": f"""{_RESULTS}
        SELECT kind, backbone, method, avg(auc_pooled), min(auc_pooled), max(auc_pooled)
        FROM results WHERE weighting IS NULL GROUP BY ALL ORDER BY ALL""",
    "Concepts: agreement, and AUC less the model's": f"""{_RESULTS}
        PIVOT (
            SELECT kind, backbone, method, classifier,
                   format('{{:.1f}}% {{:+.3f}}', 100 * avg(agreement_pooled), avg(gain)) AS cell
            FROM results WHERE method <> 'backbone' AND kind <> 'shuffled'
              AND NOT (weighting IS NOT DISTINCT FROM 'plain' AND method ~ 'atlas|.*_h')
            GROUP BY ALL
        ) ON kind USING first(cell) ORDER BY ALL""",
    "Shuffled labels: each predictor's mean AUC": f"""{_RESULTS}
        SELECT backbone, method, weighting, classifier, avg(auc_pooled) AS auc,
               count(*) FILTER (auc_pooled_low > 0.5) AS above_chance
        FROM results WHERE kind = 'shuffled' GROUP BY ALL ORDER BY auc""",
    "External cohorts, by all folds together": """
        SELECT cohort, backbone, method, auc, agreement FROM ensemble_metrics
        WHERE (target, level) = ('label', 'patient')
          AND (weighting IS NULL OR (weighting, classifier) = ('attention', 'distilled'))
        ORDER BY ALL""",
    "Stability": f"""
        PIVOT (SELECT {_KIND}, backbone, method, stability FROM concepts)
        ON kind USING avg(stability) ORDER BY ALL""",
    "Unfamiliar slides": f"""
        SELECT {_KIND}, avg(unfamiliar::INTEGER) FROM familiarity
        WHERE backbone = 'additive' AND method = 'atlas' GROUP BY ALL ORDER BY ALL""",
}


def cohorts(data: Path, root: Path) -> dict[str, dict]:
    def cohort(kind: str, folder: Path, label: str, positive: str, **more: object) -> dict:
        columns = {"slide": "slide_id", "patient": "case_id", "label": label, "positive": positive}
        labels = {"table": str(folder / "labels.csv")} | columns | more
        return {kind: str(folder / kind), "labels": labels}

    both = {"backbones": ["additive", "clam"]}
    methods = {"concepts": {"methods": method_names()}}
    paper, cervix = (
        cohort("features", data / "tcga" / name, "hpv_status", "HPV+") for name in ("hnsc", "cesc")
    )
    table = str(data / "tcga/tables/TCGA-HNSC-DX_CLINI.csv")
    labels = {"table": table, "patient": "PATIENT", "label": "HPV_status"}
    every = paper | {"labels": labels | {"positive": "positive", "negative": "negative"}}
    others = ["papillary", "chromophobe"]
    kidney = cohort("features", data / "tcga/kidney", "label", "clear cell", negative=others)
    mosaic, external = (
        cohort("slides", data / "mosaic" / name, "label", "immune-rich")
        for name in ("train", "external")
    )
    mosaic |= {"tiles": {"size_px": 150}, "encoder": "resnet18.a1_in1k"}
    kinds = {"paper": paper | methods, "all": every, "kidney": kidney, "mosaic": mosaic | methods}
    return {
        **{f"{k}-{s}": own | both | {"seed": s} for k, own in kinds.items() for s in SEEDS},
        **{f"shuffled-{s}": _shuffled(paper, s, root) | methods for s in SHUFFLES},
        "backbones": paper | {"backbones": backbone_names()},
        "cervix": cervix | {"scored_by": "paper-0"},
        "mosaic_external": external | {"scored_by": "mosaic-0"},
    }


def _shuffled(cohort: dict, seed: int, root: Path) -> dict:
    table, label = pd.read_csv(cohort["labels"]["table"]), cohort["labels"]["label"]
    table[label] = np.random.default_rng(seed).permutation(table[label])
    table.to_csv(file := root / f"shuffled-{seed}.csv", index=False)
    return cohort | {"labels": cohort["labels"] | {"table": str(file)}, "seed": seed}


def against_true_tissue(study: Study, truth: Path, view: str, cohorts: str) -> pd.DataFrame:
    tiles = study.sql(
        f"FROM {view} JOIN tiles USING (cohort, slide_id, tile) WHERE cohort LIKE ?", [cohorts]
    ).merge(pd.read_csv(truth), on=["slide_id", "x", "y"])
    by_seed = tiles.groupby(["backbone", "method", "cohort"]).apply(
        lambda own: pd.Series(
            {
                "nmi": normalized_mutual_info_score(own.tissue, own.concept),
                "largest_concept": own.concept.value_counts(normalize=True).max(),
            }
        )
    )
    return by_seed.groupby(["backbone", "method"]).mean().reset_index()


def main(data: Path, root: Path) -> None:
    (root / "cohorts").mkdir(parents=True, exist_ok=True)
    for name, settings in cohorts(data, root).items():
        (root / "cohorts" / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    (study := Study(root)).run()
    tables = {title: study.sql(query) for title, query in _QUERIES.items()}
    for name, view, pattern in [
        ("train", "tile_concepts", "mosaic-%"),
        ("external", "ensemble_tile_concepts", "mosaic_external"),
    ]:
        truth = data / "mosaic" / name / "truth.csv"
        tables[f"Mosaic, {name}"] = against_true_tissue(study, truth, view, pattern)
    for title, table in tables.items():
        print(title, table.round(3).to_string(index=False), sep="\n", end="\n\n")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
