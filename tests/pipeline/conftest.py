import pytest
from click.testing import CliRunner
from distributed import LocalCluster

from clear_hpv_assets import Study
from clear_hpv_assets.cli.main import main
from tests.studies import QUICK, copy_of, write_bags, write_cohort_file


@pytest.fixture(scope="session")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def warm_workers(cluster, monkeypatch):
    """One cluster for all tests, so that torch loads once."""
    monkeypatch.setenv("CLEAR_HPV_DASK_SCHEDULER", cluster.scheduler_address)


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


@pytest.fixture
def cli():
    def invoke(study, *arguments):
        environment = {"CLEAR_HPV_STUDY": str(study.layout.root)}
        return CliRunner().invoke(
            main, [*map(str, arguments)], env=environment, catch_exceptions=False
        )

    return invoke
