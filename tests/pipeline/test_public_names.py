import doctest
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np

import clear_hpv_assets
from tests.studies import edit_cohort_file


def test_the_docstrings_examples_run(study, monkeypatch):
    root = study.layout.root
    (study.layout.cohorts / "train.yaml").rename(study.layout.cohorts / "hnsc.yaml")
    edit_cohort_file(root, "external", scored_by="hnsc")
    shutil.copy(root / "data/external/s100.pt", root / "case-17.pt")
    study.run()
    study.export("hnsc", root / "hnsc.clearhpv")
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(root.parent))
    public = {name: getattr(clear_hpv_assets, name) for name in clear_hpv_assets.__all__}
    for name, each in public.items():
        examples = doctest.DocTestFinder().find(each, globs=public | {"study": study, "np": np})
        results = [doctest.DocTestRunner().run(example) for example in examples]
        assert sum(result.attempted for result in results), name
        assert not any(result.failed for result in results), name


def test_no_two_classes_share_a_name():
    files = Path(clear_hpv_assets.__file__).parent.rglob("*.py")
    # Each concept method's file calls its class `Model`, which is how it is found.
    source = "".join(file.read_text() for file in files if file.parent.name != "methods")
    counts = Counter(re.findall(r"(?m)^class (\w+)", source))
    assert [name for name, count in counts.items() if count > 1] == []
