"""Stored work is reused while its version constant stands, so the output must stand with it."""

import json

import pytest

from tests.upgrades.probes import GOLDEN, PROBES, output_of, version_constants


@pytest.mark.parametrize("constant", PROBES)
def test_a_version_gives_its_golden_output(constant):
    golden = json.loads(GOLDEN.read_text())[constant]
    remedy = f"Raise {constant}, never lower it, and run `python -m tests.upgrades.probes`."
    assert version_constants()[constant] == golden["version"], remedy
    # Processors round differently.
    assert output_of(constant) == pytest.approx(golden["output"], rel=1e-3, abs=1e-3), remedy


def test_every_constant_is_held():
    versions = version_constants()
    assert GOLDEN.with_name(f"format-{versions.pop('FORMAT_VERSION')}.tar.xz").exists()
    assert versions.keys() == PROBES.keys()
