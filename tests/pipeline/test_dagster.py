"""The asset graph, its checks, the sensor and the schedule."""

import logging
import pkgutil
import shutil
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest
from dagster._core.test_utils import freeze_time
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster._scheduler.scheduler import launch_scheduled_runs

from clear_hpv_assets import UserError, steps
from clear_hpv_assets.defs import automation
from clear_hpv_assets.defs.automation import cohort_sensor, nightly_schedule
from clear_hpv_assets.defs.build import build_definitions
from clear_hpv_assets.defs.runner import open_instance
from clear_hpv_assets.engine.checks import CheckError
from clear_hpv_assets.engine.explanations import check_fractions
from clear_hpv_assets.engine.graph import STEPS, Stage
from clear_hpv_assets.steps.splits import check_patients_apart
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import load_publication
from clear_hpv_assets.store.schemas import CENTROIDS
from clear_hpv_assets.store.setup import set_up
from clear_hpv_assets.store.tables import read_rows
from tests.studies import edit_cohort_file, stored, values, write_bags


def asset_graph(study):
    return build_definitions(study.layout).resolve_asset_graph()


def materialize(study, assets, partition):
    """As the UI does for a selection of assets, and what it shows if that fails."""
    job = build_definitions(study.layout).resolve_implicit_global_asset_job_def()
    with open_instance(study.layout) as instance:
        result = job.execute_in_process(
            instance=instance,
            asset_selection=list(map(dg.AssetKey, assets)),
            partition_key=partition,
            raise_on_error=False,
        )
    vars(sys).pop("tracebacklimit", None)
    return next((e.step_failure_data.error for e in result.all_events if e.is_step_failure), None)


def shown(study):
    """What the UI colours: by asset and partition, its status, and that of each of its checks."""
    found, nodes = {}, asset_graph(study).asset_nodes
    with open_instance(study.layout) as instance:
        for node in nodes:
            keys = node.partitions_def.get_partition_keys(dynamic_partitions_store=instance)
            statuses = instance.get_status_by_partition(node.key, keys, node.partitions_def)
            found |= {(node.key.path[0], key): s and s.value for key, s in statuses.items()}
            for info in instance.event_log_storage.get_asset_check_partition_info(
                [*node.check_keys]
            ):
                place = node.key.path[0], info.partition_key, info.check_key.name
                found[place] = info.latest_execution_status.value
    return found


def not_green(study):
    return {at: s for at, s in shown(study).items() if s not in ("MATERIALIZED", "SUCCEEDED")}


def stale(study, cohort):
    assets = asset_graph(study)
    with open_instance(study.layout) as instance:
        resolver = CachingStaleStatusResolver(instance, assets, LoadingContextForTest(instance))
        with partition_loading_context(dynamic_partitions_store=instance):
            return {
                step.name
                for step in STEPS
                for key in [f"{cohort}|0" if step.stage is Stage.FOLDS else cohort]
                if resolver.get_status(dg.AssetKey(step.name), key) is StaleStatus.STALE
            }


def test_each_step_has_its_module_and_its_true_inputs(finished):
    modules = {module.name for module in pkgutil.iter_modules(steps.__path__)}
    nodes = {node.key.path[0]: node for node in asset_graph(finished).asset_nodes}
    assert nodes.keys() == modules
    parents = {name: {key.path[0] for key in node.parent_keys} for name, node in nodes.items()}
    assert parents["concept_atlas"] == {"mil_models", "concept_centroids"}
    assert parents["predictions"] == {"splits", "concept_centroids", "concept_fractions"}
    checks = asset_graph(finished).get_check_spec
    blocking = {key.name: checks(key).blocking for n in nodes.values() for key in n.check_keys}
    assert {name for name, blocks in blocking.items() if not blocks} == {"up_to_date"}


def test_each_fold_shows_its_own_rows_and_fingerprint(finished):
    assert not_green(finished) == {}
    assert stale(finished, "train") == set()
    with open_instance(finished.layout) as instance:
        assert {run.status for run in instance.get_runs()} == {dg.DagsterRunStatus.SUCCESS}
        records = instance.fetch_materializations(dg.AssetKey("concept_fractions"), 99).records
    events = {record.partition_key: record.asset_materialization for record in records}
    assert events.keys() == {f"{name}|{fold}" for name in finished.cohorts for fold in range(3)}
    folders = load_publication(finished.layout, "train").folders["fractions"]
    for fold, folder in enumerate(folders):
        event = events[f"train|{fold}"]
        count = "SELECT count(*) FROM fractions WHERE cohort = 'train' AND fold = ?"
        assert [event.metadata["dagster/partition_row_count"].value] == values(
            finished, count, fold
        )
        assert {row.data["fold"] for row in event.metadata["preview"].records} == {str(fold)}
        assert folder == f"fractions/{event.tags['dagster/data_version']}"


def test_one_fold_is_never_materialized_from_an_old_cohort_file(study):
    edit_cohort_file(study.layout.root, "train", concepts={"k": 6, "methods": ["aw_h"]})
    error = materialize(study, ["concept_centroids"], "train|1")
    assert "Materialize from `slides` on" in error.message
    assert (error.stack, error.cause, error.context) == ([], None, None)
    assert materialize(study, ["slides"], "train") is None
    assert stale(study, "train") == {"tiles", "embeddings"}
    assert (
        "Materialize from `embeddings` on" in materialize(study, ["predictions"], "train|1").message
    )
    assert materialize(study, ["embeddings", "splits"], "train") is None
    before = stored(study, "centroids")
    assert materialize(study, ["concept_centroids"], "train|1") is None
    ((made, _),) = stored(study, "centroids") - before
    assert len(read_rows(study.layout.output("centroids", made), CENTROIDS)) == 6


def test_red_goes_once_a_typo_is_undone_and_outdated_results_are_marked(study):
    study.run()
    file = study.layout.cohorts / "train.yaml"
    text = file.read_text()
    file.write_text(text + "fodls: 3\n")
    assert follow(study) == [(name, "prepare_job", False) for name in ("external", "train")]
    assert "train is out of date. Its last run failed: " in skip_reason(study)
    assert "`fodls` is no key" in skip_reason(study)
    red = not_green(study)
    assert red["slides", "train"] == red["metrics", "external", "up_to_date"] == "FAILED"
    file.write_text(text)
    study.run()
    assert [place for place, status in not_green(study).items() if status == "FAILED"] == []

    edit_cohort_file(study.layout.root, "train", concepts={"k": 2, "methods": ["aw_h"]})
    study.run("train")
    assert values(study, "SELECT DISTINCT cohort FROM summary") == ["train"]
    assert not_green(study) == {
        (asset, "external", "up_to_date"): "FAILED" for asset in ("metrics", "report")
    }


def test_an_external_cohort_that_is_materialized_first_has_its_models_trained(study):
    shutil.rmtree(study.layout.states)
    edit_cohort_file(study.layout.root, "train", concepts={"k": 2, "methods": ["aw_h"]})
    assert materialize(study, ["slides", "tiles", "embeddings", "splits"], "external") is None
    assert values(study, "SELECT count(*) FROM concepts WHERE cohort = 'train'") == [2]


def test_a_check_runs_though_its_output_is_stored(study, monkeypatch):
    study.run("train")
    monkeypatch.setattr("clear_hpv_assets.engine.explanations._TOLERANCE", 0)
    assert "do not sum to 1" in materialize(study, ["concept_fractions"], "train|0").message
    assert shown(study)["concept_fractions", "train|0", "fractions_sum_to_one"] == "FAILED"


def test_checks_name_the_offenders(study):
    sides = [{"fold": 3, "patient_id": "p1", "split": split} for split in ("train", "test")]
    with pytest.raises(CheckError, match=r"p1 \(fold 3\)"):
        check_patients_apart(sides)
    row = {"slide_id": "s1", "fold": 0, "method": "aw_h", "weighting": "plain"}
    for fraction in (0.4, float("nan")):
        with pytest.raises(CheckError, match=r"s1 \(fold 0"):
            check_fractions([row | {"fraction": 0.5}, row | {"fraction": fraction}])

    for number in range(3):
        (study.layout.root / f"data/train/s00{number}.pt").write_text(f"damaged {number}")
    with pytest.raises(UserError, match="3 of the 24"):
        study.run("train")
    assert materialize(study, ["slides", "tiles", "embeddings"], "external") is None
    statuses = [shown(study)["splits", name, "enough_slides"] for name in ("train", "external")]
    assert statuses == ["FAILED", "SUCCEEDED"]
    with open_instance(study.layout) as instance:
        failed = dg.DagsterEventType.ASSET_CHECK_EVALUATION
        events = instance.all_logs(instance.get_runs(limit=2)[1].run_id, of_type=failed)
    check = events[-1].dagster_event.event_specific_data
    assert (check.check_name, check.passed) == ("enough_slides", False)
    assert [r.data["offender"][:4] for r in check.metadata["offenders"].records] == [
        "s000",
        "s001",
        "s002",
    ]


def skip_reason(study, cursor=None):
    repository = build_definitions(study.layout).get_repository_def()
    with open_instance(study.layout) as instance:
        context = dg.build_sensor_context(instance, cursor=cursor, repository_def=repository)
        tick = cohort_sensor(study.layout).evaluate_tick(context)
    return tick.skip_message if cursor is None else (tick.skip_message, tick.cursor)


def follow(study, first=None):
    """Run what the sensor asks for until it asks for nothing, and list those runs."""
    definitions, done = build_definitions(study.layout), []
    repository = definitions.get_repository_def()
    with open_instance(study.layout) as instance:

        def tick():
            context = dg.build_sensor_context(instance, repository_def=repository)
            return cohort_sensor(study.layout).evaluate_tick(context).run_requests

        def night():
            context = dg.build_schedule_context(instance, repository_def=repository)
            return nightly_schedule(study.layout).evaluate_tick(context).run_requests

        requests = night() if first == "night" else tick()
        while requests and len(done) < 20:
            for request in requests:
                job = definitions.resolve_job_def(request.job_name or "prepare_job")
                tags = dict(request.tags)
                key = tags.pop("dagster/partition", None)
                result = job.execute_in_process(
                    instance=instance, tags=tags, partition_key=key, raise_on_error=False
                )
                done.append((tags["clear_hpv/cohort"], job.name, result.success))
            requests = tick()
    vars(sys).pop("tracebacklimit", None)
    return done


def test_the_sensor_and_the_schedule_keep_a_study_up_to_date(study):
    root = study.layout.root
    (root / "cohorts/bad name|.yaml").write_text("slides: [")
    edit_cohort_file(root, "train", concepts={"k": 2, "methods": ["aw_h"]})
    stages = ["prepare_job", "folds_job", "report_job"]
    assert follow(study) == [
        ("bad_name_", "prepare_job", False),
        *((name, stage, True) for name in ("train", "external") for stage in stages),
    ]

    table = (root / "data/external/labels.csv").read_bytes()
    write_bags(root, "external", [150])
    (root / "data/external/labels.csv").write_bytes(table)
    assert follow(study) == []
    assert follow(study, "night") == [("external", stage, True) for stage in stages]
    assert values(study, "SELECT count(*) FROM slides WHERE cohort = 'external'") == [9]


def test_the_sensor_plans_only_when_something_has_happened(finished, monkeypatch):
    planned, next_need = [], automation.next_need
    monkeypatch.setattr(
        automation, "next_need", lambda *a, **k: planned.append(a) or next_need(*a, **k)
    )
    reason, cursor = skip_reason(finished, cursor="")
    assert skip_reason(finished, cursor) == ("Every cohort is up to date.", cursor)
    assert len(planned) == 2
    (finished.layout.root / "data/train/labels.csv").touch()
    assert skip_reason(finished, cursor)[0] == reason
    assert len(planned) == 4


def test_a_cancelled_run_is_called_that_and_stays_so(study, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (study.layout.cohorts / "external.yaml").unlink()
    edit_cohort_file(study.layout.root, "train", seed=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("clear_hpv_assets.steps.tiles.run", interrupt)
        study.run()
    with open_instance(study.layout) as instance:
        assert instance.get_runs(limit=1)[0].status is dg.DagsterRunStatus.CANCELED
    monkeypatch.setenv(automation.STARTED_VARIABLE, str(datetime.now().timestamp()))
    assert follow(study) == follow(study, "night") == []
    assert "Its last run was cancelled" in skip_reason(study)
    assert "FAILED" not in {status for place, status in shown(study).items() if len(place) == 2}


def test_dagster_s_scheduler_ticks_at_two_in_the_named_time_zone(study, monkeypatch):
    (study.layout.cohorts / "external.yaml").unlink()
    monkeypatch.setenv("CLEAR_HPV_STUDY", str(study.layout.root))
    monkeypatch.setenv("CLEAR_HPV_TIMEZONE", "Asia/Kolkata")
    two = datetime.now(ZoneInfo("Asia/Kolkata")).replace(hour=2, minute=0, second=0, microsecond=0)
    two += timedelta(days=1)
    target, launched = WorkspaceFileTarget([str(study.layout.workspace)]), []
    with (
        open_instance(study.layout) as instance,
        WorkspaceProcessContext(instance, target) as space,
    ):
        for now in (
            two - timedelta(hours=20),
            two - timedelta(minutes=1),
            two + timedelta(seconds=5),
        ):
            with freeze_time(now):
                list(launch_scheduled_runs(space, logging.getLogger(), now, {}))
            launched.append(instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])))
    assert list(map(len, launched)) == [0, 0, 1]
    tags = launched[-1][0].tags
    assert tags["dagster/partition"] == "train"
    assert datetime.fromisoformat(tags[".dagster/scheduled_execution_time"]) == two


@pytest.mark.parametrize("folder", ["study [2027]", "Peña's 50% #1 *"])
def test_dagster_keeps_its_settings_and_files_in_an_oddly_named_folder(tmp_path, folder):
    set_up(layout := Layout(tmp_path / folder))
    with open_instance(layout) as instance:
        assert not instance.telemetry_enabled
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 1
    assert list(tmp_path.iterdir()) == [layout.root]


@pytest.mark.parametrize("folder", ["what?", "my%20study"])
def test_a_folder_that_dagster_would_misread_is_refused(tmp_path, folder):
    with pytest.raises(UserError, match="Dagster cannot work in"):
        set_up(Layout(tmp_path / folder))
