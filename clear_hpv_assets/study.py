"""A study folder, from Python. The command line is a thin layer over this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from filelock import FileLock

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.cohorts.text import read_text
from clear_hpv_assets.commands.check import Findings, check_cohort
from clear_hpv_assets.commands.clean import clean
from clear_hpv_assets.commands.curate import Curator
from clear_hpv_assets.commands.republish import republish, showing_concepts_of
from clear_hpv_assets.commands.status import CohortStatus, cohort_statuses, failed_slides
from clear_hpv_assets.engine import history
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.engine.graph import Stage
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.status import in_running_order, last_edit, next_need
from clear_hpv_assets.engine.terminal import Terminal
from clear_hpv_assets.errors import UserError, naming_the_machine_s_faults
from clear_hpv_assets.store.database import refresh_database
from clear_hpv_assets.store.fingerprints import stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import damage_notice, visible_publications
from clear_hpv_assets.store.registry import tracking_uri
from clear_hpv_assets.store.setup import open_study, set_up
from clear_hpv_assets.store.views import connect

if TYPE_CHECKING:
    import pandas as pd

    from clear_hpv_assets.commands.compare import Comparison
    from clear_hpv_assets.model.card import Card

_MOST_REVIEW_BYTES = 10**7


class Study:
    """A folder that holds cohort files, in `cohorts/`, and all that is computed from them.

    A mistake in the input raises `UserError`. Progress and notices go to standard error.

    Parameters
    ----------
    folder
        By default the one that CLEAR_HPV_STUDY names, or else the current one.

    Examples
    --------
    >>> study = Study("~/study")
    >>> summary = study.run("hnsc")
    >>> study.report("hnsc").name
    'index.html'
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.layout = Layout.find(folder)
        self._display = Terminal()
        with naming_the_machine_s_faults(self.layout.root):
            open_study(self.layout)

    @property
    def cohorts(self) -> list[str]:
        """The cohorts' names, which are those of their files less the extension."""
        return list(cohort_files(self.layout.cohorts))

    @property
    def mlflow_uri(self) -> str:
        """Where the models are registered, for `mlflow.set_tracking_uri`."""
        return tracking_uri(self.layout)

    def check(self, cohort: str) -> Findings:
        """Match a cohort's slides to its table, open their headers, and estimate time and space.

        Parameters
        ----------
        cohort
            Its name.

        Returns
        -------
        Findings
            Its `facts` by title, and its `unusable` slides with the reason for each. Whatever
            would stop a run raises `UserError` instead.

        Examples
        --------
        >>> study.check("hnsc").facts["positive"]
        'HPV+; slides: 12, patients: 12'
        """
        open_cohort(self.layout, cohort)
        with self._writing():
            return check_cohort(self.layout, cohort)

    def run(
        self, *cohorts: str, retry_failed: bool = False, forget_missing: bool = False
    ) -> "pd.DataFrame":
        """Compute whatever is missing or out of date, from the slides to the reports.

        A cohort that fails does not stop the others. Its error is raised at the end.

        Parameters
        ----------
        *cohorts
            Their names; by default all. An external cohort brings its training cohort along.
        retry_failed
            Try the slides that failed again, though they have not changed.
        forget_missing
            Stop counting labelled slides whose files are gone as failed.

        Returns
        -------
        pandas.DataFrame
            Those cohorts' rows of the view `summary`.

        Examples
        --------
        >>> summary = study.run("hnsc")
        >>> model = summary.query("method == 'backbone' and target == 'label'")
        >>> sorted(model.level)
        ['patient', 'slide']
        """
        names = self.bring_up_to_date(cohorts, retry_failed, forget_missing)
        return self.sql("FROM summary WHERE cohort IN ?", [names])

    def bring_up_to_date(
        self, cohorts: Sequence[str], retry_failed: bool = False, forget_missing: bool = False
    ) -> list[str]:
        """As `run`, but return only the names of the cohorts, which takes no pandas."""
        names = in_running_order(self.layout, list(cohorts) or self.some_cohorts())
        errors: dict[str, UserError] = {}
        curated = stamp(map(self.layout.curation, names))
        with self._writing() as runtime:
            for name in names if retry_failed else []:
                history.forget_failures(self.layout, name)
            for name in names if forget_missing else []:
                history.forget_missing(self.layout, name)
            # All are checked before any is run, so that no typo waits for a day of embedding.
            for step in (self._check_if_changed, self._run_cohort):
                for name in [name for name in names if name not in errors]:
                    try:
                        step(runtime, name)
                    except (UserError, RuntimeError) as error:
                        if curated != stamp(map(self.layout.curation, names)):
                            runtime.close()  # Another merge or exclusion overtook this run.
                            return self.bring_up_to_date(cohorts)
                        if not isinstance(error, UserError):
                            raise
                        errors[name] = error
                        if len(names) > 1:
                            self._display.say(f"{name}: stopped. The reason follows at the end.")
        if errors:
            raise UserError("\n\n".join(dict.fromkeys(map(str, errors.values()))))
        return names

    def status(self) -> list[CohortStatus]:
        """Say what is done, what is out of date and what failed. It computes nothing.

        Returns
        -------
        list of CohortStatus
            One for each cohort, in order of name.

        Examples
        --------
        >>> [each.cohort for each in study.status() if each.to_do or each.failed]
        []
        """
        return cohort_statuses(self.layout)

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Open a DuckDB connection of your own.

        Returns
        -------
        duckdb.DuckDBPyConnection
            In memory, with the views as they stand now. A later run does not change them.

        Examples
        --------
        >>> with study.connect() as connection:
        ...     connection.sql("SELECT count(*) FROM slides WHERE cohort = 'hnsc'").fetchall()
        [(24,)]
        """
        visible = visible_publications(self.layout)
        if notice := damage_notice(self.layout, visible, self.cohorts):
            self._display.say(notice)
        return connect(self.layout, visible)

    def sql(self, query: str, parameters: Any = None) -> "pd.DataFrame":
        """Query the results. `SHOW TABLES` lists the views.

        Parameters
        ----------
        query
            In DuckDB's SQL.
        parameters
            A list of values for its `?` marks, or a dict for its `$names`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> len(study.sql("FROM slides WHERE cohort = ? AND label", ["hnsc"]))
        12
        """
        with self.connect() as connection:
            return connection.execute(query, parameters).df()

    def name_concept(
        self,
        cohort: str,
        concept: int,
        name: str,
        method: str | None = None,
        backbone: str | None = None,
        note: str | None = None,
    ) -> None:
        """Name a concept in SQL, the reports and the GeoJSON files.

        Parameters
        ----------
        cohort
            A training cohort, or one that it scores. They share their concepts.
        concept
            Its number in the report: 3 for C3.
        name
            Up to 80 characters. An empty one removes the concept's name.
        method, backbone
            Whose concept it is. By default those that the report leads with.
        note
            Shown with the name on the concepts page. By default an earlier note stays.

        Examples
        --------
        >>> study.name_concept("hnsc", 3, "basaloid")
        """
        with self._writing() as runtime:
            curator = self._curator(cohort, backbone)
            curator.name(concept, name, note, method)
            republish(runtime, curator.training)

    def merge(
        self, cohort: str, *concepts: int, undo: bool = False, backbone: str | None = None
    ) -> None:
        """Make atlas concepts one. Their fractions and contributions add, and no model is trained.

        Parameters
        ----------
        cohort
            A training cohort, or one that it scores. All that show its concepts are run.
        *concepts
            Their numbers. The first keeps its number.
        undo
            Take these merged concepts apart again.
        backbone
            By default the cohort's first.

        Examples
        --------
        >>> study.merge("hnsc", 0, 1)
        >>> list(study.fractions("hnsc"))[:2]
        ['C0', 'C2']
        >>> study.merge("hnsc", 0, undo=True)
        """
        with self._writing():
            curator = (
                Curator(self.layout, cohort, backbone) if undo else self._curator(cohort, backbone)
            )
            (curator.unmerge if undo else curator.merge)(concepts)
        self.bring_up_to_date(showing_concepts_of(self.layout, curator.training))

    def exclude(
        self, cohort: str, concept: int, undo: bool = False, backbone: str | None = None
    ) -> None:
        """Leave an atlas concept's tiles out of every slide, and train again. Nothing is embedded.

        Parameters
        ----------
        cohort
            A training cohort, or one that it scores. All that show its concepts are run.
        concept
            Its number. The concepts that are then found have other numbers, so to exclude several,
            merge them first.
        undo
            Bring back the concept that had this number when it was excluded.
        backbone
            By default the cohort's first.

        Examples
        --------
        >>> try:
        ...     study.exclude("hnsc", 3, undo=True)
        ... except UserError as error:
        ...     print(error)
        hnsc has no excluded C3. Excluded: none.
        """
        with self._writing():
            curator = (
                Curator(self.layout, cohort, backbone) if undo else self._curator(cohort, backbone)
            )
            (curator.include if undo else curator.exclude)(concept)
        self.bring_up_to_date(showing_concepts_of(self.layout, curator.training))

    def review(self, cohort: str, file: str | Path, undo: bool = False) -> None:
        """Take in the answers of a blinded review, for SQL and the concepts page.

        Parameters
        ----------
        cohort
            The training cohort whose report was reviewed.
        file
            What its page `review.html` saved. With `undo`, the reviewer's name instead.
        undo
            Remove that reviewer's answers.

        Examples
        --------
        >>> try:
        ...     study.review("hnsc", "reviewer 1", undo=True)
        ... except UserError as error:
        ...     print(error)
        hnsc has no review by 'reviewer 1'. It has: none.
        """
        with self._writing() as runtime:
            curator = Curator(self.layout, cohort)
            if undo:
                curator.remove_review(str(file))
            else:
                curator.add_review(read_text(_absolute(file), _MOST_REVIEW_BYTES), file)
            republish(runtime, curator.training)

    def view(self, cohort: str | None = None, port: int = 3100) -> None:
        """Serve the slide viewer on 127.0.0.1, and print its address. It runs until interrupted.

        Parameters
        ----------
        cohort
            The one to open. By default the first, or else the slides of `predict`.
        port
            A free one.

        Examples
        --------
        >>> study.view("hnsc")  # doctest: +SKIP
        """
        from clear_hpv_assets.servers.viewing import serve_viewer

        serve_viewer(self.layout, cohort, port)

    def predict(
        self,
        cohort: str | Path,
        *files: str | Path,
        assume_mpp: float | None = None,
        weights: str | Path | None = None,
    ) -> "pd.DataFrame":
        """Score new slides with all folds of a model together, and draw a page for each.

        Parameters
        ----------
        cohort
            The training cohort, whose first backbone is used, or a `.clearhpv` file.
        *files
            Slides, feature files made in the same way as the cohort's, or folders of either.
        assume_mpp
            Microns per pixel, for slides that state none.
        weights
            The encoder's weights, if the model was trained with a local file of them.

        Returns
        -------
        pandas.DataFrame
            A row for each file: the calibrated `probability` of the positive class, the `cutoff`
            above which that class is `predicted`, the model's own `score` and its `spread` over
            folds, whether it is `unfamiliar` or was `seen_in_training`, its `concepts`, and its
            `page`. The `bias` and one method's contributions add up to the log-odds of that
            probability. A file that cannot be used has only its `failure`. For the other kinds of
            target, see the manual.

        Examples
        --------
        >>> study.predict("hnsc", "case-17.pt").predicted[0]
        'HPV+'
        """
        import pandas as pd

        return pd.DataFrame(self.predict_rows(cohort, files, assume_mpp, weights))

    def predict_rows(
        self,
        cohort: str | Path,
        files: Sequence[str | Path],
        assume_mpp: float | None = None,
        weights: str | Path | None = None,
        with_pages: bool = True,
    ) -> list[dict[str, Any]]:
        """As `predict`, but return the rows as dicts."""
        paths, local = list(map(_absolute, files)), _absolute(weights) if weights else None
        with self._writing() as runtime, FileLock(self.layout.lock("run-predict")):
            runtime.warm_up()
            from clear_hpv_assets.commands.predict import predict

            return predict(runtime, cohort, paths, assume_mpp, local, with_pages)

    def export(
        self, cohort: str, file: str | Path, backbone: str | None = None, with_tiles: bool = False
    ) -> "Card":
        """Write a cohort's model as one file, which holds no id, label or embedding of a patient.

        Parameters
        ----------
        cohort
            A training cohort.
        file
            Its name ends in `.clearhpv`. A file of that name is replaced.
        backbone
            By default the cohort's first.
        with_tiles
            Add pictures of each concept's typical tiles. They show your patients' tissue.

        Returns
        -------
        Card
            The model card that went into the file. Its `text()` is for people to read.

        Examples
        --------
        >>> study.export("hnsc", "hnsc.clearhpv").n_slides
        24
        """
        from clear_hpv_assets.commands.export import export

        with self._writing() as runtime:
            return export(runtime, cohort, _absolute(file), backbone, with_tiles)

    def compare(self, a: str, b: str) -> "Comparison":
        """Compare two models' main metric, paired, on the labelled patients whom both scored.

        Parameters
        ----------
        a, b
            Each a cohort, for its first backbone, or `cohort:backbone`.

        Returns
        -------
        Comparison
            `n`, the `metric`, `value_a` and `value_b`, and their `difference` with `ci_low`,
            `ci_high` and `p`.

        Examples
        --------
        >>> study.compare("hnsc", "hnsc:additive").difference
        0.0
        """
        from clear_hpv_assets.commands.compare import compare

        with self.connect() as connection:
            found = compare(self.layout, connection, a, b)
        for name in {each.partition(":")[0] for each in (a, b)}:
            if (need := next_need(self.layout, name, look_at_files=False)) and not need.has_results:
                self._display.say(f"These results of {name} are out of date: {need.reason}.")
        return found

    def manuscript(self, cohort: str, folder: str | Path) -> list[Path]:
        """Write what a paper on a cohort needs: tables, editable figures and a methods text.

        Parameters
        ----------
        cohort
            One whose results are up to date.
        folder
            A new or empty one, so that nothing you have edited is replaced.

        Returns
        -------
        list of pathlib.Path
            The files.

        Examples
        --------
        >>> "methods.txt" in [file.name for file in study.manuscript("hnsc", "paper")]
        True
        """
        from clear_hpv_assets.commands.manuscript import write_manuscript

        with naming_the_machine_s_faults(self.layout.root):
            return write_manuscript(self.layout, cohort, _absolute(folder))

    def fractions(
        self,
        cohort: str,
        weighting: str = "plain",
        method: str | None = None,
        backbone: str | None = None,
    ) -> "pd.DataFrame":
        """Give each slide's concept fractions, as its page shows them.

        Parameters
        ----------
        cohort
            A training cohort, whose slides are all held out, or an external one.
        weighting
            `plain` for shares of the tiles, or `attention`.
        method, backbone
            By default those that the report leads with.

        Returns
        -------
        pandas.DataFrame
            A row for each slide id, and the columns C0, C1 and so on. Each row sums to 1.

        Examples
        --------
        >>> len(study.fractions("hnsc"))
        24
        """
        from clear_hpv_assets.commands.notebooks import SlidesByConcepts

        stated = open_cohort(self.layout, cohort)
        with self.connect() as connection:
            return SlidesByConcepts(connection, stated, method, backbone).matrix(weighting)

    def to_anndata(
        self, cohort: str, method: str | None = None, backbone: str | None = None
    ) -> Any:
        """Give a cohort's slides by its concepts as AnnData. It needs the extra `anndata`.

        Parameters
        ----------
        cohort, method, backbone
            As for `fractions`.

        Returns
        -------
        anndata.AnnData
            `X` has the plain fractions, and the layers `attention` and `contribution` theirs.
            `obs` has each slide's patient, label, prediction and the label table's columns, and
            `var` each concept's name and stability.

        Examples
        --------
        >>> study.to_anndata("hnsc").n_obs
        24
        """
        from clear_hpv_assets.commands.notebooks import SlidesByConcepts

        stated = open_cohort(self.layout, cohort)
        with self.connect() as connection:
            return SlidesByConcepts(connection, stated, method, backbone).to_anndata()

    def clean(self, delete: bool = False) -> dict[str, int]:
        """Find the stored work that no cohort uses. It refuses while a run is under way.

        Parameters
        ----------
        delete
            Delete it. Without this, it is only counted.

        Returns
        -------
        dict
            Its size in bytes, by kind.

        Examples
        --------
        >>> freed = sum(study.clean(delete=True).values())
        """
        self.some_cohorts()
        with self._writing():
            return clean(self.layout, delete)

    def report(self, cohort: str | None = None) -> Path:
        """Find a cohort's report, with a notice if it is out of date.

        Parameters
        ----------
        cohort
            By default the first training cohort.

        Returns
        -------
        pathlib.Path
            Its first page. That page's folder can be zipped and sent.

        Examples
        --------
        >>> address = study.report("hnsc").as_uri()
        """
        name = cohort or in_running_order(self.layout, self.some_cohorts())[0]
        if not self.layout.report(name).exists():
            open_cohort(self.layout, name)
            raise UserError(f"The cohort {name!r} has no report yet. Run `clear-hpv run {name}`.")
        if need := next_need(self.layout, name, look_at_files=False):
            self._display.say(f"This report is out of date: {need.reason}")
        return self.layout.report(name)

    def failed_slides(self, cohort: str) -> dict[str, str]:
        """By slide id, why it could not be used in the cohort's latest run."""
        return failed_slides(self.layout, cohort)

    def some_cohorts(self) -> list[str]:
        """As `cohorts`, but raise an error that says how to add one if there is none."""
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

    def _curator(self, cohort: str, backbone: str | None) -> Curator:
        """For numbers that were taken from the cohort's report."""
        curator = Curator(self.layout, cohort, backbone)
        curator.refuse_old_report()
        return curator

    def _check_if_changed(self, runtime: Runtime, name: str) -> None:
        need = next_need(self.layout, name, look_at_files=True)
        if need and (need.step is None or need.step.stage is Stage.PREPARE):
            self._display.say(self.check(name).text(name))

    def _run_cohort(self, runtime: Runtime, name: str) -> None:
        tried: list[object] = []
        # The folders are looked at once, or a stream of new slides would hold the results back.
        while need := next_need(self.layout, name, look_at_files=not tried):
            if need.is_broken:
                raise UserError(need.reason)
            if need.step is None:
                raise UserError(f"The cohort {name!r} {need.reason}, which did not finish.")
            if tried.count(attempt := (need, last_edit(self.layout, name))) == 2:
                raise RuntimeError(f"{name}: a run succeeded, yet {need.reason}.")
            self._display.say(f"{name}: {need.reason}.")
            if need.step.stage is not Stage.REPORT:
                runtime.warm_up()
            from clear_hpv_assets.defs.runner import run_stage

            run_stage(runtime, name, need.step.stage)
            tried.append(attempt)
        if self.layout.unsettled(name).exists():
            from clear_hpv_assets.defs.runner import settle

            settle(self.layout, name)
        refresh_database(self.layout)


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
