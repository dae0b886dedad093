import mlflow

from tests.studies import edit_cohort_file, values


def test_the_alias_follows_today_s_results_and_a_deleted_experiment_comes_back(study):
    (study.layout.cohorts / "external.yaml").unlink()
    client = mlflow.MlflowClient(study.mlflow_uri, study.mlflow_uri)

    def current():
        marked = {
            (model.name, int(model.aliases["current"]))
            for model in client.search_registered_models()
            if "current" in model.aliases
        }
        shown = "(FROM models UNION ALL BY NAME FROM ensemble_models)"
        assert marked == set(values(study, f"SELECT (mlflow_name, mlflow_version) FROM {shown}"))
        return sorted(version for _, version in marked)

    assert current() == [1, 1, 1, 1]
    experiment = client.get_experiment_by_name("train").experiment_id
    client.delete_experiment(experiment)
    edit_cohort_file(study.layout.root, "train", folds=2)
    study.run()
    assert current() == [2, 2, 2]
    edit_cohort_file(study.layout.root, "train", folds=3)
    study.run()
    assert current() == [1, 1, 1, 1]
    assert len({run.info.run_name for run in client.search_runs([experiment])}) == 7
    for file in study.layout.mlflow.glob("artifacts/*/artifacts/model/MLmodel"):
        assert " /" not in file.read_text()
