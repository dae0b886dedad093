"""The ten checkpoints of the original CLAM, explained on the paper's patients."""

import pandas as pd
import pytest

from tests.concepts.real_folds import clam_folds, measure, paper_cohort


@pytest.mark.slow
def test_concepts_are_stable_faithful_and_wary(real_data, tmp_path):
    paper = paper_cohort(real_data)
    folds = clam_folds(paper, real_data / "tcga/clam_run")
    rows = pd.DataFrame(measure(paper, folds, ["aw_h", "evidence_h"], 0, tmp_path))
    mean = rows.groupby([0, 1])[2].mean()
    assert mean["aw_h", "rule auc"] > 0.744 - 0.05  # With scikit-learn's KMeans.
    assert mean["aw_h", "stability"] > 0.40
    assert mean["evidence_h", "distilled auc"] > mean["backbone", "auc"] - 0.03
    assert mean["evidence_h", "distilled agreement"] > 0.92
    assert mean["flagged", "noise"] == 1
    assert mean["flagged", "held out"] < 0.1
