"""`clear-hpv ui`, with a real browser, daemon and MLflow server."""

import json
import shutil
import signal
import time
import urllib.request
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest
from playwright.sync_api import sync_playwright

from clear_hpv_assets import Study
from clear_hpv_assets.defs.runner import instance_ref
from tests.acceptance.processes import answers, family, free_port, is_alive, running, wait_for
from tests.studies import COMMAND, stored, values, write_slide_cohort

pytestmark = pytest.mark.slow
TOKEN = "0123456789abcdef"


@contextmanager
def ui(root, *options):
    ports = free_port(), free_port()
    command = [COMMAND, "ui", "--port", ports[0], "--mlflow-port", ports[1], *options]
    with running(*command, cwd=root, CLEAR_HPV_TOKEN=TOKEN) as process:
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        wait_for(lambda: all(answers(f"{url}/?token={TOKEN}") for url in urls))
        yield SimpleNamespace(dagster=urls[0], mlflow=urls[1])

        members = list(filter(is_alive, family(process)))
        sockets = [each for member in members for each in connections(member)]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
        assert not any(map(is_alive, members))


def connections(process):
    with suppress(psutil.NoSuchProcess):
        return process.net_connections()
    return []


def graphql(server, query):
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{server}/graphql?token={TOKEN}", body, headers)
    ) as reply:
        return json.load(reply)["data"]


def runs(study):
    with dg.DagsterInstance.from_ref(instance_ref(study.layout)) as instance:
        return instance.get_runs(ascending=True)


def wait_for_runs(study, count):
    def ended():
        found = runs(study)
        return len(found) >= count and all(run.is_finished for run in found) and found

    return wait_for(ended, 600, pause=2)


@contextmanager
def browsing(servers):
    """A page that has been given the token. It must ask nothing of another host."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed.")
    requested = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requested.append(request.url))
        for server in (servers.dagster, servers.mlflow):
            assert page.goto(server).status == 401
        page.goto(f"{servers.dagster}/?token={TOKEN}")
        yield page
    assert [url for url in requested if url.startswith("http") and "//127.0.0.1" not in url] == []


def materialize_all(page, servers):
    page.goto(f"{servers.dagster}/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    dialog.get_by_role("button", name="Launch backfill").click()
    dialog.wait_for(state="hidden")


def test_a_dropped_cohort_file_and_a_new_slide_need_no_click(tmp_path):
    slides = write_slide_cohort(tmp_path, "a", 13)
    late = slides[0].rename(tmp_path / slides[0].name)
    cohort_file = (tmp_path / "cohorts/a.yaml").rename(tmp_path / "a.yaml")
    study = Study(tmp_path)
    with ui(tmp_path) as servers:
        (tmp_path / "cohorts/broken.yaml").write_text("slidse: here")
        cohort_file.rename(tmp_path / "cohorts/a.yaml")
        wait_for_runs(study, 4)
        assert values(study, "SELECT DISTINCT n FROM summary") == [12]
        embeddings = stored(study, "embeddings")

        late.rename(slides[0])
        fire_schedule(servers.dagster)
        ended = wait_for_runs(study, 7)
    assert len(stored(study, "embeddings") - embeddings) == 1
    assert embeddings < stored(study, "embeddings")
    assert values(study, "SELECT DISTINCT n FROM summary") == [13]
    assert [run.tags["clear_hpv/cohort"] for run in ended if not run.is_success] == ["broken"]
    assert study.report("a").exists()


def fire_schedule(server):
    """As the UI's own test button does: evaluate the schedule now, and launch what it asks for."""
    place = 'repositoryLocationName: "clear_hpv", repositoryName: "__repository__"'
    tick = graphql(
        server,
        f"""mutation {{ scheduleDryRun(timestamp: {time.time()},
                selectorData: {{{place}, scheduleName: "nightly_slides"}}) {{
              ... on DryRunInstigationTick {{
                evaluationResult {{ runRequests {{ tags {{ key value }} }} }} }} }} }}""",
    )
    (request,) = tick["scheduleDryRun"]["evaluationResult"]["runRequests"]
    tags = ", ".join(f'{{key: "{t["key"]}", value: "{t["value"]}"}}' for t in request["tags"])
    launched = graphql(
        server,
        f"""mutation {{ launchRun(executionParams: {{selector: {{{place}, jobName: "prepare_job"}},
              executionMetadata: {{tags: [{tags}]}}}}) {{ __typename }} }}""",
    )
    assert launched["launchRun"]["__typename"] == "LaunchRunSuccess"
