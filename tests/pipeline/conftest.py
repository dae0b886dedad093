import pytest

from clear_hpv_assets import Study
from tests.studies import QUICK, copy_of, write_bags, write_cohort_file


@pytest.fixture(scope="session")
def finished(cluster, tmp_path_factory):
    """`train` and `external`, run once. Tests that change anything take `study`."""
    root = tmp_path_factory.mktemp("finished")
    death = {"death": {"column": "vital_status", "positive": "dead", "time": "months"}}
    train = write_bags(root, "train", range(24)) | QUICK | {"outcomes": death}
    train["labels"]["site"] = "hospital"
    write_cohort_file(root, "train", train)
    external = write_bags(root, "external", range(100, 108))
    write_cohort_file(root, "external", external | {"scored_by": "train", "outcomes": death})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLEAR_HPV_DASK_SCHEDULER", cluster.scheduler_address)
        study = Study(root)
        study.run()
    return study


@pytest.fixture
def study(finished, warm_workers, tmp_path):
    return copy_of(finished, tmp_path / "study")
