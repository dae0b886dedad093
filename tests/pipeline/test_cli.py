import csv
import io
import json
import subprocess
import sys

import pytest

from clear_hpv_assets import Study
from tests.studies import write_bags, write_cohort_file


def test_sql_writes_three_formats_and_no_formula(cli, finished):
    query = "SELECT '=1+1' AS a, '-24.5' AS b, '007' AS c, 0.5::DOUBLE AS d, NULL AS e, 1 AS a"
    _, row = csv.reader(io.StringIO(cli(finished, "sql", query, "--format", "csv").stdout))
    assert row == ["'=1+1", "-24.5", "007", "0.5", "", "1"]
    (record,) = json.loads(cli(finished, "sql", query, "--format", "json").stdout)
    assert list(record.values()) == ["=1+1", "-24.5", "007", 0.5, None, 1]
    assert cli(finished, "sql", query).stdout.split()[-5:] == ["=1+1", "-24.5", "007", "0.500", "1"]


def test_results_go_to_stdout_and_messages_to_stderr(cli, finished):
    result = cli(finished, "run", "external")
    assert {line.split()[0] for line in result.stdout.splitlines()[2:]} == {"train", "external"}
    assert "index.html" in result.stderr
    assert cli(finished, "status").stdout.count("up to date") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "trian"], "Did you mean 'train'"),
        (["sql", "FROM sumary"], "summary"),
        (["report", "nothing"], "no cohort file nothing.yaml"),
        (["name", "train", "x", "y"], "no concept"),
        (["add", "train", "--slides", "."], "already there"),
        (["add", "../up", "--slides", "."], "cannot name a cohort"),
    ],
)
def test_a_mistake_gets_one_message(cli, finished, arguments, message):
    result = cli(finished, *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_add_writes_a_file_that_check_accepts(cli, tmp_path):
    write_bags(tmp_path, "new", range(21))
    data, study = tmp_path / "data/new", Study(tmp_path)
    (data / "s020.pt").rename(data / "stray.pt")
    assert (
        cli(study, "add", "new", "--features", data, "--labels", data / "labels.csv").exit_code == 0
    )
    lines = [" ".join(line.split()) for line in cli(study, "check", "new").stdout.splitlines()]
    assert "positive HPV+; slides: 10, patients: 10" in lines
    assert "without a row 1: stray" in lines
    assert any(line.startswith("rows without a file 1:") and "s020" in line for line in lines)


def test_run_checks_before_it_reads_any_file(cli, tmp_path):
    settings = write_bags(tmp_path, "few", range(8))
    write_cohort_file(tmp_path, "few", settings)
    settings["labels"]["label"] = "hpv_stats"
    write_cohort_file(tmp_path, "typo", settings)
    result = cli(Study(tmp_path), "run")
    assert result.exit_code == 1
    assert "Set `folds: 4`" in result.stderr
    assert "hpv_status" in result.stderr
    assert not (tmp_path / "results/outputs").exists()


def test_predict_prints_a_chart_and_names_a_bad_file(cli, study, tmp_path):
    (tmp_path / "bad.pt").write_text("nothing")
    result = cli(
        study, "predict", "train", study.layout.root / "data/external/s100.pt", tmp_path / "bad.pt"
    )
    assert result.exit_code == 1
    assert result.stdout.startswith("s100: HPV+.")
    assert "|############" in result.stdout
    assert "bad.pt" in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["encoders"], ["sql", "FROM summary"], ["run"]])
def test_quick_commands_load_no_heavy_library(finished, arguments):
    script = (
        "import sys; from clear_hpv_assets.cli.main import main; "
        f"main({arguments}, standalone_mode=False); "
        "print({'torch', 'timm', 'mlflow', 'dagster', 'distributed', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=finished.layout.root, text=True
    )
    assert output.endswith("set()\n")
