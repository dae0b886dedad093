"""A study folder, from Python. The command line is a thin layer over this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from filelock import FileLock

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.errors import UserError, naming_the_machine_s_faults
from clear_hpv_assets.pipeline import history
from clear_hpv_assets.pipeline.cleaning import clean, forget_failures
from clear_hpv_assets.pipeline.intake import load_intake
from clear_hpv_assets.pipeline.names import give_name, names_notice, with_names
from clear_hpv_assets.pipeline.plan import Plan, Trained
from clear_hpv_assets.pipeline.preflight import Findings, check_cohort
from clear_hpv_assets.pipeline.runtime import Runtime
from clear_hpv_assets.pipeline.slide_outputs import Slide
from clear_hpv_assets.pipeline.status import (
    Need,
    Stage,
    in_running_order,
    next_need,
    report_is_of_other_concepts,
)
from clear_hpv_assets.pipeline.survey import open_cohort
from clear_hpv_assets.pipeline.terminal import Terminal
from clear_hpv_assets.store.database import publish, refresh_database
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import damage_notice, visible_publications
from clear_hpv_assets.store.registry import tracking_uri
from clear_hpv_assets.store.setup import open_study, set_up
from clear_hpv_assets.store.views import connect

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class CohortStatus:
    cohort: str
    to_do: str | None
    """What is out of date, or None."""
    has_results: bool
    """Whether SQL shows results. While there is something to do, they are the earlier ones."""
    n_embedded: int
    n_excluded: int
    failed: dict[str, str]
    """By slide id, the reason."""
    notice: str | None


class Study:
    """A folder with `cohorts/` and `results/`: the given one, CLEAR_HPV_STUDY, or the current one.

    A mistake in the input raises `UserError`.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.layout = Layout.find(folder)
        self._display = Terminal()
        with naming_the_machine_s_faults(self.layout.root):
            open_study(self.layout)

    @property
    def cohorts(self) -> list[str]:
        return list(cohort_files(self.layout.cohorts))

    @property
    def mlflow_uri(self) -> str:
        """For `mlflow.set_tracking_uri`."""
        return tracking_uri(self.layout)

    def check(self, cohort: str) -> Findings:
        """Match the slides to the table, open their headers, and estimate time and space."""
        open_cohort(self.layout, cohort)
        with self._writing():
            return check_cohort(self.layout, cohort)

    def run(
        self, *cohorts: str, retry_failed: bool = False, forget_missing: bool = False
    ) -> "pd.DataFrame":
        """Take these cohorts, or all, to their reports, and return their rows of `summary`."""
        names = self.bring_up_to_date(cohorts, retry_failed, forget_missing)
        return self.sql("FROM summary WHERE cohort IN ?", [names])

    def bring_up_to_date(
        self, cohorts: Sequence[str], retry_failed: bool = False, forget_missing: bool = False
    ) -> list[str]:
        """The names of the cohorts. One that fails does not stop the others, and is raised last."""
        names = in_running_order(self.layout, list(cohorts) or self.some_cohorts())
        errors: dict[str, UserError] = {}
        with self._writing() as runtime:
            for name in names if retry_failed else []:
                forget_failures(self.layout, name)
            for name in names if forget_missing else []:
                history.forget_missing(self.layout, name)
            # All are checked before any is run, so that no typo waits for a day of embedding.
            for step in (self._check_if_changed, self._run_cohort):
                for name in [name for name in names if name not in errors]:
                    try:
                        step(runtime, name)
                    except UserError as error:
                        errors[name] = error
                        if len(names) > 1:
                            self._display.say(f"{name}: stopped. The reason follows at the end.")
        if errors:
            raise UserError("\n\n".join(dict.fromkeys(map(str, errors.values()))))
        return names

    def status(self) -> list[CohortStatus]:
        shown = visible_publications(self.layout)
        statuses = []
        for name in self.cohorts:
            need = next_need(self.layout, name, look_at_files=True)
            slides = self._slides(name)
            to_do = need.reason if need else None
            if need and damage_notice(self.layout, shown, [name]):
                to_do = f"stored files are missing or damaged; {to_do}"
            statuses.append(
                CohortStatus(
                    name,
                    to_do=to_do,
                    has_results=name in shown and shown[name].key is not None,
                    n_embedded=sum(slide.embedded() is not None for slide in slides),
                    n_excluded=sum(slide.entry.excluded is not None for slide in slides),
                    failed=_failures(slides),
                    notice=names_notice(self.layout, shown[name]) if name in shown else None,
                )
            )
        return statuses

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection of your own, with the views as they stand now."""
        visible = visible_publications(self.layout)
        if notice := damage_notice(self.layout, visible, self.cohorts):
            self._display.say(notice)
        return connect(self.layout, visible)

    def sql(self, query: str, parameters: Any = None) -> "pd.DataFrame":
        with self.connect() as connection:
            return connection.execute(query, parameters).df()

    def name_concept(
        self,
        cohort: str,
        concept: int,
        name: str,
        method: str | None = None,
        backbone: str | None = None,
    ) -> None:
        """Name a concept in SQL, the reports and the GeoJSON. An empty name removes its name."""
        training = open_cohort(self.layout, cohort).scored_by or cohort
        with self._writing() as runtime:
            with runtime.locking(training):
                trained = Trained.load(self.layout, training)
                if report_is_of_other_concepts(self.layout, cohort, trained.publication):
                    raise UserError(
                        f"The concepts have changed since the report of {cohort!r} was drawn. Run "
                        f"`clear-hpv run {cohort}`, and take the number from the new report."
                    )
                give_name(trained, backbone, method, concept, name)
                publish(self.layout, with_names(trained))
            for each in in_running_order(self.layout, self.cohorts):
                need = next_need(self.layout, each, look_at_files=False)
                if need and need.has_results:
                    from clear_hpv_assets.pipeline.reporting import draw_report

                    with runtime.locking(each):
                        draw_report(runtime, Plan.load(self.layout, each))
                elif need and each in (training, cohort):
                    self._display.say(f"The report of {each} will show it after the next run.")

    def predict(
        self, cohort: str, *files: str | Path, assume_mpp: float | None = None
    ) -> "pd.DataFrame":
        """Score slides or feature files with all folds of a training cohort: a row for each."""
        import pandas as pd

        return pd.DataFrame(self.predict_rows(cohort, files, assume_mpp))

    def predict_rows(
        self, cohort: str, files: Sequence[str | Path], assume_mpp: float | None = None
    ) -> list[dict[str, Any]]:
        training = open_cohort(self.layout, cohort).scored_by or cohort
        trained = Trained.load(self.layout, training).scoring()
        from clear_hpv_assets.pipeline.new_slides import predict_files

        paths = [Path(file).expanduser().absolute() for file in files]
        with self._writing() as runtime, FileLock(self.layout.lock("run-predict")):
            return predict_files(runtime, trained, paths, assume_mpp)

    def clean(self, delete: bool = False) -> dict[str, int]:
        """The bytes that no cohort uses, by kind. They are freed only with `delete`."""
        self.some_cohorts()
        with self._writing():
            return clean(self.layout, delete)

    def report(self, cohort: str | None = None) -> Path:
        """The first page of a cohort's report, by default the first training cohort's."""
        name = cohort or in_running_order(self.layout, self.some_cohorts())[0]
        need = next_need(self.layout, name, look_at_files=False)
        if not self.layout.report(name).exists():
            open_cohort(self.layout, name)
            raise UserError(f"The cohort {name!r} has no report yet. Run `clear-hpv run {name}`.")
        if need:
            self._display.say(f"This report is out of date: {need.reason}")
        return self.layout.report(name)

    def failed_slides(self, cohort: str) -> dict[str, str]:
        """By slide id, why it could not be used."""
        return _failures(self._slides(cohort))

    def _slides(self, cohort: str) -> list[Slide]:
        intake = load_intake(self.layout.states / cohort)
        return Plan(self.layout, intake).slides if intake else []

    def some_cohorts(self) -> list[str]:
        """`cohorts`, or an error that says how to add one."""
        if not self.cohorts:
            raise UserError(
                f"{self.layout.cohorts} holds no cohort file. Write one with `clear-hpv add`, try "
                "`clear-hpv demo`, or name another study in CLEAR_HPV_STUDY."
            )
        return self.cohorts

    @contextmanager
    def _writing(self) -> Iterator[Runtime]:
        with naming_the_machine_s_faults(self.layout.root):
            set_up(self.layout)
            with Runtime(self.layout, self._display) as runtime:
                yield runtime

    def _check_if_changed(self, runtime: Runtime, name: str) -> None:
        need = next_need(self.layout, name, look_at_files=True)
        if need and need.stage in (Stage.PREPARE, None):
            findings = self.check(name)
            self._display.say(findings.text(name))

    def _run_cohort(self, runtime: Runtime, name: str) -> None:
        tried: list[Need] = []
        # The folders are looked at once, or a stream of new slides would hold the results back.
        while need := next_need(self.layout, name, look_at_files=not tried):
            if need.stage is None:
                raise UserError(f"The cohort {name!r} {need.reason}, which did not finish.")
            if need in tried[1:]:
                raise RuntimeError(f"{name}: a run succeeded, yet {need.reason}.")
            from clear_hpv_assets.defs.runner import run_stage

            self._display.say(f"{name}: {need.reason}.")
            run_stage(runtime, name, need)
            tried.append(need)
        refresh_database(self.layout)


def _failures(slides: list[Slide]) -> dict[str, str]:
    return {slide.id: slide.failure for slide in slides if slide.failure}
