"""The asset graph, its checks, the sensor and the schedule."""

import dagster as dg
import pytest

from clear_hpv_assets import UserError
from clear_hpv_assets.defs.automation import cohort_sensor, nightly_schedule
from clear_hpv_assets.defs.build import build_definitions
from clear_hpv_assets.defs.runner import open_instance
from clear_hpv_assets.pipeline.checks import CheckError
from clear_hpv_assets.pipeline.fractions import check_fractions
from clear_hpv_assets.pipeline.splitting import check_patients_apart
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.setup import set_up
from tests.studies import edit_cohort_file, values, write_bags

CHAIN = [
    *("slides", "tiles", "embeddings", "splits"),
    *("mil_models", "concept_centroids", "concept_fractions", "predictions"),
    *("concept_atlas", "metrics", "report"),
]


def test_the_graph_is_one_described_chain(tmp_path):
    graph = build_definitions(Layout(tmp_path)).resolve_asset_graph()
    nodes = {node.key.to_user_string(): node for node in graph.asset_nodes}
    parents = {name: [key.to_user_string() for key in n.parent_keys] for name, n in nodes.items()}
    expected = {name: CHAIN[max(i - 1, 0) : i] for i, name in enumerate(CHAIN)}
    assert parents == expected | {"registered_models": ["metrics"]}
    by_fold = {
        name
        for name, n in nodes.items()
        if isinstance(n.partitions_def, dg.MultiPartitionsDefinition)
    }
    assert by_fold == set(CHAIN[4:8])
    assert all(node.description for node in nodes.values())


def test_command_line_runs_are_recorded_with_their_metadata(finished):
    with open_instance(finished.layout) as instance:
        assert {run.status for run in instance.get_runs()} == {dg.DagsterRunStatus.SUCCESS}
        folds = instance.get_materialized_partitions(dg.AssetKey("predictions"))
        (first,) = instance.fetch_materializations(
            dg.AssetKey("metrics"), 1, ascending=True
        ).records
    assert {"train|0", "train|9", "external|2"} <= folds
    assert first.asset_materialization.metadata["clam: AUC of backbone"].value > 0.95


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
    with open_instance(study.layout) as instance:
        failed = dg.DagsterEventType.ASSET_CHECK_EVALUATION
        events = instance.all_logs(instance.get_runs(limit=1)[0].run_id, of_type=failed)
    check = events[-1].dagster_event.event_specific_data
    assert (check.check_name, check.passed) == ("enough_slides", False)
    assert [r.data["offender"][:4] for r in check.metadata["offenders"].records] == [
        "s000",
        "s001",
        "s002",
    ]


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
