"""The pages about a whole cohort: an overview for each backbone, the atlases, the slide table."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clear_hpv_assets.evaluation.panel import panels
from clear_hpv_assets.report import answer, charts, clinical_charts, review, subgroups
from clear_hpv_assets.report.atlas import Atlas, class_mean, contact_sheet, read_atlas
from clear_hpv_assets.report.examples import FOLDER, find_examples
from clear_hpv_assets.report.kinds import PRESENTATIONS, Presentation
from clear_hpv_assets.report.outcomes import OutcomeSection, draw_curves, outcome_section
from clear_hpv_assets.report.pages import atlas_page, file_stem, write_page
from clear_hpv_assets.report.pictures import Album, picture_name
from clear_hpv_assets.report.results import (
    Results,
    Row,
    Scorecard,
    estimate_in,
    grouped,
)
from clear_hpv_assets.report.slide_queries import concept_predictors
from clear_hpv_assets.report.slide_view import UNSTABLE_BELOW, SlideView
from clear_hpv_assets.report.wording import (
    PredictorName,
)
from clear_hpv_assets.store.scored import read_scored
from clear_hpv_assets.targets.binary import OUTCOME

_MOST_FORESTS = 3


class CohortPages:
    """Writes the pages, and remembers their `files` and the `pictures` that sum them up."""

    def __init__(self, results: Results, views: list[SlideView], folder: Path) -> None:
        self._results, self._subject = results, results.subject
        self._views, self._folder = views, folder
        self._examples = find_examples(results)
        self.files = {folder / FOLDER / example.picture for example in self._examples}
        self._tiles = {tile.name for tile in self.files if tile.exists()}
        questions = review.find_questions(results)
        to_review = {folder / review.FOLDER / tile.picture for q in questions for tile in q.tiles}
        self.files |= to_review
        self._questions = review.answerable(questions, {f.name for f in to_review if f.exists()})
        self.pictures: dict[str, Path] = {}
        targets = {"label": self._subject.target.class_axis} | dict.fromkeys(results.outcomes, ())
        self._scored = {
            name: read_scored(results.connection, self._subject.cohort, results.external, name, own)
            for name, own in targets.items()
        }

    def write(self) -> str:
        """Returns the headline. The first backbone's overview, which is the index, comes last."""
        self._page("slides.html", "slides.html", views={v.slide_id: v for v in self._views})
        if self._questions:
            self._page(review.PAGE, "review.html", questions=self._questions)
        backbones = self._subject.backbones
        cards = {name: self._results.joint_scorecards(name, "patient") for name in backbones}
        return [self._backbone(name, cards) for name in reversed(backbones)][-1]

    def _backbone(self, backbone: str, cards: dict[str, list[Scorecard]]) -> str:
        atlases = [
            read_atlas(self._results, backbone, method, concepts, self._examples)
            for method, concepts in self._results.concepts(backbone).items()
        ]
        fractions = [self._atlas(atlas, atlases) for atlas in atlases]
        if not atlases and backbone == self._subject.backbones[0]:
            self._page("concepts.html", "atlas.html", atlas=None)
        return self._overview(backbone, cards, atlases, fractions[0] if fractions else [])

    def _overview(
        self,
        backbone: str,
        by_backbone: dict[str, list[Scorecard]],
        atlases: list[Atlas],
        fractions: list[dict[str, Any]],
    ) -> str:
        results, subject, cards = self._results, self._subject, by_backbone[backbone]
        atlas = atlases[0] if atlases else None
        featured = concept_predictors([atlas.method for atlas in atlases], subject.target)
        by_target = {
            (name, panel.level): panel
            for name, scored in self._scored.items()
            for panel in panels(scored[scored["backbone"] == backbone])
        }
        target, patients = subject.target, by_target["label", "patient"]
        tally = answer.Tally(target, target.yardstick.sizes(patients), results.external)
        chart = partial(self._chart, backbone)
        kind = PRESENTATIONS[target.kind](
            results, backbone, cards, by_target["label", "slide"], patients, tally, chart
        )
        outcomes = [
            outcome_section(results, backbone, panel, _leading_predictor(atlas))
            for name in results.outcomes
            if (panel := by_target.get((name, "patient")))
        ]
        concepts = [entry.concept for entry in atlas.entries] if atlas else []
        headline = answer.headline(cards[0], tally) or kind.unmeasured()
        joint = "ensemble" if results.external else "pooled"
        by_fold = results.mean_scorecards(backbone, "slide")
        side_by_side = [target.main_metric, "balanced_accuracy", target.fidelity]
        self._page(
            self._overview_page(backbone),
            "overview.html",
            backbone=backbone,
            by_backbone=by_backbone,
            headline=headline,
            model=cards[0],
            key_figures=kind.key_figures(),
            section=kind.section() if cards[0].n else None,
            featured=[(card, kind.fidelity(card)) for card in cards if card.predictor in featured],
            uneven=subgroups.cautions(results, backbone),
            forests=list(self._forests(kind)),
            given_away=answer.given_away_by_site(cards, tally),
            excluded=answer.chosen_afterwards(subject, cards[0], backbone),
            excluded_share=answer.share_left_out(results.slides, "n_excluded"),
            regions=answer.tiles_left_out(subject, results.slides),
            comparisons=results.comparisons(backbone),
            atlas=atlas,
            leading=answer.leading_concepts(atlas, target) if atlas else [],
            references=answer.against_references(results.comparisons(backbone), cards[0], tally),
            cautions=kind.cautions() + answer.cautions(tally, concepts),
            unfamiliar=[view for view in self._views if view.unfamiliar],
            n_pages=len(self._views),
            tables={
                f"Patients, {joint}": cards,
                f"Slides, {joint}": results.joint_scorecards(backbone, "slide"),
                "Patients, mean of folds": results.mean_scorecards(backbone, "patient"),
                "Slides, mean of folds": by_fold,
            },
            methods=self._dots(backbone, "methods", cards, side_by_side),
            recovery=self._dots(backbone, "recovery", by_fold, ["recovery"]),
            fractions=fractions,
            elbow=self._elbow(backbone),
            outcomes=[(each, self._survival_curves(backbone, each)) for each in outcomes],
            unfitted=sorted(set(results.outcomes) - {each.target for each in outcomes}),
            settings=dict(_flattened(subject.settings)),
        )
        return headline

    def _atlas(self, atlas: Atlas, atlases: list[Atlas]) -> list[dict[str, Any]]:
        """Writes its page, and returns its charts of class-averaged fractions."""
        main = atlases[0] if atlas.backbone == self._subject.backbones[0] else None
        rows = self._results.rows("class_fractions", backbone=atlas.backbone, method=atlas.method)
        by_grouping = grouped(rows, "grouping")
        fractions = [
            self._fractions(atlas, grouping, by_grouping[grouping], atlas is main)
            for grouping in sorted(by_grouping, key=lambda grouping: grouping != "label")
        ]
        links = {a.method: atlas_page(a.backbone, a.method, a is main) for a in atlases}
        on_slides = concept_predictors(list(links), self._subject.target) if main else []
        has_tab = atlas.method in (predictor.method for predictor in on_slides)
        self._page(
            links[atlas.method],
            "atlas.html",
            atlas=atlas,
            links=links,
            fractions=fractions,
            paged={view.slide_id for view in self._views if has_tab},
            is_main=atlas is main,
            has_review=atlas is main and bool(self._questions),
            unstable_below=UNSTABLE_BELOW,
        )
        if atlas is main:
            self._contact_sheet(atlas)
        return fractions

    def _contact_sheet(self, atlas: Atlas) -> None:
        if sheet := contact_sheet(atlas, self._folder):
            name = picture_name("concepts", ".png", np.asarray(sheet.convert("RGB")))
            Album(self._folder / "charts").add(name, lambda: sheet)
            self.pictures["Concepts"] = self._folder / "charts" / name
            self.files.add(self.pictures["Concepts"])

    def _fractions(self, atlas: Atlas, grouping: str, rows: list[Row], main: bool) -> dict:
        sizes = {row["value"]: row["n_slides"] for row in rows}
        largest = sorted(sizes, key=lambda value: -sizes[value])[: charts.MOST_GROUPS]
        titles = self._group_titles(grouping)
        values = [value for value in titles if value in largest]
        values = values or sorted(largest, key=lambda value: subgroups.place(value, 0))
        labels = {value: f"{titles.get(value, value)} (n = {sizes[value]})" for value in values}
        cells = grouped(rows, "weighting", "value")
        panels = [
            (weighting, [(labels[v], list(map(class_mean, cells[weighting, v]))) for v in values])
            for weighting in grouped(rows, "weighting")
        ]
        name = f"fractions-{atlas.method}-{file_stem(grouping)}"
        title = "Class-averaged fractions" if main and grouping == "label" else None
        concepts = sorted({row["concept"] for row in rows})
        file = self._chart(atlas.backbone, name, title, charts.class_fractions, panels, concepts)
        return {"grouping": grouping, "file": file, "left_out": len(sizes) - len(values)}

    def _group_titles(self, grouping: str) -> dict[str, str]:
        """In order. The values of a column in `group_by` are their own."""
        if grouping in self._results.outcomes:
            return {value: f"{grouping}: {title}" for value, title in OUTCOME.groups.items()}
        return self._subject.target.groups if grouping == "label" else {}

    def _forests(self, kind: Presentation) -> Iterator[Row]:
        """A long list of groups goes on in further charts."""
        target, sizes, most = (
            self._subject.target,
            kind.tally.sizes,
            clinical_charts.MOST_FOREST_ROWS,
        )
        metrics = target.key_metrics
        counts = {"n": kind.model.n, "n_fewest": min(sizes)}
        heading, size = kind.group_sizes(counts | {"n_positive": sizes[0], "n_negative": sizes[-1]})
        everyone = "All patients", size, [kind.model.metrics[metric] for metric in metrics]
        for grouping, groups in subgroups.by_grouping(self._results, kind.backbone).items():
            rows = [
                (row["value"], kind.group_sizes(row)[1], [estimate_in(row, m) for m in metrics])
                for row in groups
            ]
            files = []
            for start in range(0, min(len(groups), _MOST_FORESTS * most), most):
                name = f"subgroups-{file_stem(grouping)}" + f"-{start // most + 1}" * bool(start)
                data = [everyone, *rows[start : start + most]], metrics, heading, target.places
                files.append(kind.chart(name, None, clinical_charts.forest, *data))
            yield {
                "grouping": grouping,
                "files": files,
                "left_out": len(groups[len(files) * most :]),
            }

    def _dots(
        self, backbone: str, name: str, cards: list[Scorecard], metrics: list[str]
    ) -> str | None:
        defined = [metric for metric in metrics if cards[0].metrics[metric].value is not None]
        if not defined:
            return None
        title = "Methods side by side" if name == "methods" else None
        return self._chart(backbone, name, title, charts.side_by_side, cards, defined)

    def _elbow(self, backbone: str) -> dict[str, Any] | None:
        rows = self._results.rows("elbow", backbone=backbone)
        if not rows:
            return None
        curves = [
            [(row["k"], row["inertia"], row["chosen"]) for row in own]
            for own in grouped(rows, "fold").values()
        ]
        ks = sorted({row["k"] for row in rows if row["chosen"]})
        return {"ks": ks, "file": self._chart(backbone, "elbow", None, charts.elbow, curves)}

    def _survival_curves(self, backbone: str, outcome: OutcomeSection) -> str | None:
        if not outcome.curves:
            return None
        unit = self._subject.time_units.get(outcome.target)
        chart = draw_curves(outcome.curves, outcome.survival[0], unit)
        return self._chart(backbone, f"survival-{file_stem(outcome.target)}", None, *chart)

    def _chart(
        self, backbone: str, name: str, title: str | None, draw: Callable[..., None], *data: object
    ) -> str:
        """Its address. Those of the first backbone that have a title are also saved as PNG."""
        address = f"charts/{backbone}-{name}"
        files = [self._folder / f"{address}.svg"]
        if title and backbone == self._subject.backbones[0]:
            files.append(self._folder / f"{address}.png")
            self.pictures[title] = files[-1]
        charts.save_chart(files, draw, *data)
        self.files.update(files)
        return f"{address}.svg"

    def _page(self, name: str, template: str, **values: Any) -> None:
        self.files.add(self._folder / name)
        write_page(
            self._folder / name,
            template,
            subject=self._subject,
            slides=self._results.slides,
            tiles=self._tiles,
            overview_page=self._overview_page,
            **values,
        )

    def _overview_page(self, backbone: str) -> str:
        return "index.html" if backbone == self._subject.backbones[0] else f"index-{backbone}.html"


def _leading_predictor(atlas: Atlas | None) -> PredictorName | None:
    return PredictorName(atlas.method, atlas.weighting, None) if atlas else None


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list | tuple):
            if value:
                yield prefix + name, ", ".join(map(str, value))
        elif value is not None:
            yield prefix + name, str(value)
