"""The pages about a whole cohort: an overview for each backbone, the atlases, the slide table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clear_hpv_assets.report import answer, charts
from clear_hpv_assets.report.atlas import Atlas, class_mean, contact_sheet, read_atlas
from clear_hpv_assets.report.examples import FOLDER, find_examples
from clear_hpv_assets.report.pages import atlas_page, file_stem, write_page
from clear_hpv_assets.report.pictures import Album, picture_name
from clear_hpv_assets.report.results import (
    Estimate,
    Results,
    Row,
    Scorecard,
    grouped,
    scorecards,
)
from clear_hpv_assets.report.slide_queries import concept_predictors
from clear_hpv_assets.report.slide_view import UNSTABLE_BELOW, SlideView
from clear_hpv_assets.report.wording import MODEL, REFERENCES, PredictorName, decimal


@dataclass(frozen=True)
class OutcomeSection:
    target: str
    cards: list[Scorecard]
    within_class: dict[str, list[Scorecard]]
    survival: list[tuple[Row, Estimate]]
    """Each Cox model's row, and its C-index."""
    curves: str | None
    curves_of: PredictorName | None


class CohortPages:
    """Writes the pages, and remembers their `files` and the `pictures` that sum them up."""

    def __init__(self, results: Results, views: list[SlideView], folder: Path) -> None:
        self._results, self._subject = results, results.subject
        self._views, self._folder = views, folder
        self._examples = find_examples(results)
        self.files = {folder / FOLDER / example.picture for example in self._examples}
        self._tiles = {tile.name for tile in self.files if tile.exists()}
        self.pictures: dict[str, Path] = {}

    def write(self) -> str:
        """Returns the headline. The first backbone's overview, which is the index, comes last."""
        self._page("slides.html", "slides.html", views={v.slide_id: v for v in self._views})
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
        featured = concept_predictors([atlas.method for atlas in atlases])
        patients = self._patients(backbone)
        tally = self._tally(patients[MODEL])
        headline = answer.headline(subject, cards[0], tally)
        joint = "ensemble" if results.external else "pooled"
        by_fold = results.mean_scorecards(backbone, "slide")
        self._page(
            self._overview_page(backbone),
            "overview.html",
            backbone=backbone,
            by_backbone=by_backbone,
            headline=headline,
            tally=tally,
            model=cards[0],
            featured=[card for card in cards if card.predictor in featured],
            atlas=atlas,
            leading=answer.leading_concepts(atlas) if atlas else [],
            references=answer.against_references(cards),
            cautions=answer.cautions(
                subject, cards[0], tally, [e.concept for e in atlas.entries] if atlas else []
            ),
            unfamiliar=[view for view in self._views if view.unfamiliar],
            n_pages=len(self._views),
            tables={
                f"Patients, {joint}": cards,
                f"Slides, {joint}": results.joint_scorecards(backbone, "slide"),
                "Patients, mean of folds": results.mean_scorecards(backbone, "patient"),
                "Slides, mean of folds": by_fold,
            },
            roc=self._roc(backbone, cards, featured, patients),
            methods=self._dots(backbone, "methods", cards, ["auc", "accuracy", "agreement"]),
            recovery=self._dots(backbone, "recovery", by_fold, ["recovery"]),
            fractions=fractions,
            elbow=self._elbow(backbone),
            outcomes=list(self._outcomes(backbone, featured)),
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
        self._page(
            links[atlas.method],
            "atlas.html",
            atlas=atlas,
            links=links,
            fractions=fractions,
            paged={view.slide_id for view in self._views},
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
        values = sorted(largest, key=lambda value: (value != "positive", value))
        labels = {v: f"{self._group_name(grouping, v)} (n = {sizes[v]})" for v in values}
        cells = grouped(rows, "weighting", "value")
        panels = [
            (weighting, [(labels[v], list(map(class_mean, cells[weighting, v]))) for v in values])
            for weighting in grouped(rows, "weighting")
        ]
        name = f"fractions-{atlas.method}-{file_stem(grouping)}"
        title = "Class-averaged fractions" if main and grouping == "label" else None
        file = self._chart(atlas.backbone, name, title, charts.class_fractions, panels)
        return {"grouping": grouping, "file": file, "left_out": len(sizes) - len(values)}

    def _group_name(self, grouping: str, value: str) -> str:
        positive = value == "positive"
        if grouping == "label":
            return self._subject.positive_name if positive else self._subject.negative_name
        if grouping in self._results.outcomes:
            return f"{grouping}: {'yes' if positive else 'no'}"
        return value

    def _patients(self, backbone: str) -> dict[PredictorName, list[Row]]:
        """By predictor, each patient's mean score less cut-off, as the joint metrics use it."""
        source = "(SELECT 0 AS fold, * FROM ensemble_predictions)"
        rows = self._results.query(
            f"""SELECT method, weighting, classifier, fold, patient_id,
                       CASE WHEN min(label) = max(label) THEN min(label) END AS label,
                       avg(score - cutoff ORDER BY slide_id) AS lead,
                       count(*) AS n_slides, count_if(predicted) AS n_called
                FROM {source if self._results.external else "predictions"}
                JOIN slides USING (cohort, slide_id)
                WHERE cohort = $cohort AND backbone = $backbone AND target = 'label'
                GROUP BY ALL""",
            backbone=backbone,
        )
        return {
            PredictorName(*key): own for key, own in grouped(rows, *PredictorName._fields).items()
        }

    def _tally(self, patients: list[Row]) -> answer.Tally:
        labels = list({row["patient_id"]: row["label"] for row in patients}.values())
        called, slides = (sum(row[name] for row in patients) for name in ("n_called", "n_slides"))
        return answer.Tally(labels.count(True), labels.count(False), called, slides)

    def _roc(
        self,
        backbone: str,
        cards: list[Scorecard],
        featured: list[PredictorName],
        patients: dict[PredictorName, list[Row]],
    ) -> str | None:
        curves = []
        shown = [card for card in cards if card.predictor in (MODEL, *featured)]
        for card in shown + [card for card in cards if card.predictor.method in REFERENCES]:
            if (auc := card.metrics["auc"].value) is not None:
                known = [row for row in patients[card.predictor] if row["label"] is not None]
                scores, truth = (np.array([row[c] for row in known]) for c in ("lead", "label"))
                name = f"{card.predictor.title}, AUC {decimal(auc)}"
                curves.append((name, charts.roc_points(scores, truth)))
        return self._chart(backbone, "roc", "ROC curves", charts.roc, curves) if curves else None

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

    def _outcomes(self, backbone: str, featured: list[PredictorName]) -> Iterator[OutcomeSection]:
        results, subject = self._results, self._subject
        for target in results.outcomes:
            place = {"backbone": backbone, "target": target}
            by_label = grouped(results.rows("summary_by_label", level="patient", **place), "label")
            within = {
                name: scorecards(by_label[label], "_pooled", "_pooled")
                for label, name in ((True, subject.positive_name), (False, subject.negative_name))
                if label in by_label
            }
            cards = scorecards(
                results.rows("summary", level="patient", **place), "_pooled", "_pooled"
            )
            shown = featured[0]._replace(classifier=None) if featured else None
            curves = self._survival_curves(backbone, target, shown) if shown else None
            survival = [
                (row, Estimate(row["c_index"], row["ci_low"], row["ci_high"]))
                for row in results.rows("survival", **place)
            ]
            yield OutcomeSection(target, cards, within, survival, curves, shown)

    def _survival_curves(self, backbone: str, target: str, shown: PredictorName) -> str | None:
        rows = self._results.query(
            """SELECT risk_group, time, survival, at_risk FROM survival_curves
               WHERE (cohort, backbone, method, weighting, target)
                   = ($cohort, $backbone, $method, $weighting, $target)
               ORDER BY risk_group, time, survival DESC""",
            backbone=backbone,
            method=shown.method,
            weighting=shown.weighting,
            target=target,
        )
        curves = {
            group: [(row["time"], row["survival"], row["at_risk"]) for row in own]
            for group, own in grouped(rows, "risk_group").items()
        }
        name = f"survival-{file_stem(target)}"
        return self._chart(backbone, name, None, charts.survival, curves) if curves else None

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


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list | tuple):
            if value:
                yield prefix + name, ", ".join(map(str, value))
        elif value is not None:
            yield prefix + name, str(value)
