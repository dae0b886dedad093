import pytest
from pydantic import ValidationError

from clear_hpv_assets.concepts.settings import ConceptSettings


def test_accepts_auto_one_name_and_repeats():
    assert ConceptSettings(k="auto", methods="encoder").methods == ("encoder",)
    assert ConceptSettings(methods=["raw_h", "aw_h", "raw_h"]).methods == ("raw_h", "aw_h")


@pytest.mark.parametrize(
    "values",
    [{"k": 1}, {"k": 101}, {"k": True}, {"k": "many"}, {"methods": []}, {"methods": ["aw-h"]}],
)
def test_refuses_with_one_message(values):
    with pytest.raises(ValidationError) as raised:
        ConceptSettings(**values)
    assert raised.value.error_count() == 1
