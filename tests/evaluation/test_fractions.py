import numpy as np
import pandas as pd
import pytest

from clear_hpv_assets.evaluation.confounding import concept_sources
from clear_hpv_assets.evaluation.fractions import class_fractions
from tests.evaluation.helpers import one


def fraction_rows(table, fold=0):
    keys = {"fold": fold, "backbone": "clam", "method": "aw_h", "weighting": "plain"}
    return pd.DataFrame(
        keys | {"slide_id": f"s{slide}", "concept": concept, "fraction": fraction}
        for (slide, concept), fraction in np.ndenumerate(table)
    )


def group_rows(values, patients):
    slides = [f"s{i}" for i in range(len(values))]
    return pd.DataFrame(
        {"slide_id": slides, "patient_id": list(patients), "grouping": "label", "value": values}
    )


def site_rows(sites):
    return pd.DataFrame({"slide_id": [f"s{i}" for i in range(len(sites))], "site": list(sites)})


def test_a_slide_tested_twice_counts_once_and_an_untested_one_not_at_all():
    first = fraction_rows([[0.2, 0.8], [0.6, 0.4], [1.0, 0.0], [0.5, 0.5]])
    fractions = pd.concat([first, fraction_rows([[0.4, 0.6]], fold=1)])
    result = class_fractions(fractions, group_rows(["+", "+", "-", None, "+"], "abcde"), seed=0)
    row = one(result, value="+", concept=0)
    assert row.n_slides == 2
    assert (row["mean"], row.ci_low, row.ci_high) == pytest.approx((0.45, 0.3, 0.6))
    assert set(result.value) == {"+", "-"}


def test_the_slides_of_one_patient_give_no_interval():
    result = class_fractions(fraction_rows(np.eye(2)), group_rows(["+", "+"], "aa"), seed=0)
    assert result["mean"].tolist() == [0.5, 0.5]
    assert result[["ci_low", "ci_high"]].isna().all(axis=None)


def test_planted_concepts_of_one_slide_and_one_site_are_marked():
    table = np.zeros((12, 4))
    table[5, 1], table[:3, 2] = 0.5, 0.3
    table[:, 0] = 1 - table.sum(axis=1)
    result = concept_sources(fraction_rows(table), site_rows("AAABBBCCCDDD"))
    assert result.one_slide.tolist() == [False, True, False, False]
    assert result.one_site.tolist() == [False, True, True, False]
    assert (result.top_slide[1], result.top_site[2], result.top_site_share[2]) == ("s5", "A", 1)
    assert result.loc[3, ["top_slide", "top_slide_share", "top_site"]].isna().all()


@pytest.mark.parametrize("sites", ["AAAAAAAAAB", "AAAAAAAAAA", [None] * 10])
def test_a_site_is_not_marked_for_giving_most_of_the_slides(sites):
    result = concept_sources(fraction_rows(np.full((10, 2), 0.5)), site_rows(sites))
    assert not result.one_site.any()
