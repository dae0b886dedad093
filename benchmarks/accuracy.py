"""The tables of docs/results.md, from whole runs: `python -m benchmarks.accuracy DATA STUDY`.

DATA is the folder of test data. STUDY is made if need be, and keeps the runs.
"""

import sys
from pathlib import Path

import pandas as pd
import yaml
from sklearn.metrics import normalized_mutual_info_score

from clear_hpv_assets import Study
from clear_hpv_assets.concepts.settings import method_names
from clear_hpv_assets.mil.settings import backbone_names

SEEDS = range(3)

_SCORES = """
    PIVOT (
        SELECT split_part(cohort, '-', 1) AS cohort, backbone, method, classifier,
               format('{:.2f} / {:.0f}%', avg(auc_mean), 100 * avg(agreement_mean)) AS cell
        FROM summary
        WHERE target = 'label' AND level = 'slide' AND cohort <> 'mosaic_external'
          AND (weighting IS DISTINCT FROM 'plain' OR method NOT LIKE '%_h') GROUP BY ALL
    ) ON cohort USING first(cell) ORDER BY ALL"""
_SPREAD = """
    SELECT cohort, backbone, method, round(auc_mean, 3) AS auc FROM summary
    WHERE target = 'label' AND level = 'slide' AND weighting IS NULL AND backbone = 'clam'
    ORDER BY split_part(cohort, '-', 1), method, cohort"""
_STABILITY = """
    PIVOT (SELECT split_part(cohort, '-', 1) AS cohort, method, stability FROM concepts
           WHERE backbone = 'clam') ON cohort USING round(avg(stability), 2) ORDER BY ALL"""
_UNFAMILIAR = """
    SELECT split_part(cohort, '-', 1) AS cohort, round(avg(unfamiliar::INTEGER), 2) AS flagged
    FROM familiarity WHERE backbone = 'clam' AND method = 'aw_h' GROUP BY ALL ORDER BY ALL"""


def cohorts(data: Path) -> dict[str, dict]:
    def cohort(kind: str, folder: Path, label: str, positive: str) -> dict:
        columns = {"slide": "slide_id", "patient": "case_id", "label": label, "positive": positive}
        return {kind: str(folder / kind), "labels": {"table": str(folder / "labels.csv")} | columns}

    methods = {"concepts": {"methods": method_names()}}
    paper, cervix = (
        cohort("features", data / "tcga" / name, "hpv_status", "HPV+") for name in ("hnsc", "cesc")
    )
    table = str(data / "tcga/tables/TCGA-HNSC-DX_CLINI.csv")
    labels = {"table": table, "patient": "PATIENT", "label": "HPV_status"}
    every = paper | {"labels": labels | {"positive": "positive", "negative": "negative"}}
    mosaic, external = (
        cohort("slides", data / "mosaic" / name, "label", "immune-rich")
        for name in ("train", "external")
    )
    return {
        **{f"paper-{seed}": paper | methods | {"seed": seed} for seed in SEEDS},
        **{f"all-{seed}": every | {"seed": seed} for seed in SEEDS[:2]},
        "backbones": paper | {"backbones": backbone_names()},
        "imported": paper | {"clam_run": str(data / "tcga/clam_run")},
        "cervix": cervix | {"scored_by": "paper-0"},
        "mosaic": mosaic | methods | {"tiles": {"size_px": 150}, "encoder": "resnet18.a1_in1k"},
        "mosaic_external": external | {"scored_by": "mosaic"},
    }


def main(data: Path, root: Path) -> None:
    (root / "cohorts").mkdir(parents=True, exist_ok=True)
    for name, settings in cohorts(data).items():
        (root / "cohorts" / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    (study := Study(root)).run()
    for query in (_SCORES, _SPREAD, _STABILITY, _UNFAMILIAR):
        print(study.sql(query).to_string(index=False), end="\n\n")
    tiles = study.sql(
        "FROM tile_concepts JOIN tiles USING (cohort, slide_id, tile) WHERE cohort = 'mosaic'"
    ).merge(pd.read_csv(data / "mosaic/train/truth.csv"), on=["slide_id", "x", "y"])
    for method, own in tiles.groupby("method"):
        print(f"NMI of {method}: {normalized_mutual_info_score(own.tissue, own.concept):.2f}")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
