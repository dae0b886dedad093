"""Acting on concepts: `name`, `merge`, `exclude` and `review`. Each saves, and computes nothing."""

from collections.abc import Sequence
from typing import cast

from pydantic import ValidationError

from clear_hpv_assets.concepts.settings import ATLAS, in_leading_order
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import alignments_of
from clear_hpv_assets.engine.anchors import Anchor, Sample, anchor_of, read_sample
from clear_hpv_assets.engine.curation import (
    Curation,
    Merge,
    editing_curation,
    exclusion_file,
    load_curation,
    merged_into,
    saving,
)
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.engine.names import (
    ConceptKey,
    Name,
    load_names,
    matches,
    place_names,
    save_names,
)
from clear_hpv_assets.engine.plan import Published, Unit
from clear_hpv_assets.engine.reviews import Review, load_reviews, save_reviews
from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.model.card import Exclusion, Figure
from clear_hpv_assets.store.files import atomic_path, read_json
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.views import connect

LONGEST_NAME, LONGEST_NOTE = 80, 2000


class Curator:
    """For a training cohort, or one that it scores. Numbers are those of the published concepts."""

    def __init__(self, layout: Layout, cohort: str, backbone: str | None = None) -> None:
        stated = open_cohort(layout, cohort)
        if stated.model_file:
            raise UserError(
                f"The concepts of {cohort!r} come from {stated.model_file}. Name, merge or exclude "
                "them in the study that trained it, and export it again."
            )
        self.layout, self.cohort, self.training = layout, cohort, stated.scored_by or cohort
        self.model = Published.load(layout, self.training)
        backbones = self.model.cohort.backbones
        self.backbone = backbone or backbones[0]
        if self.backbone not in backbones:
            raise UserError(f"{self.training} has no backbone {backbone!r}: {listing(backbones)}.")
        self._atlas = self.model.folder(graph.ATLAS, Unit(self.backbone))

    def refuse_old_report(self) -> None:
        """Its numbers would be those of other concepts."""
        drawn = read_json(self.layout.report_record(self.cohort), {}).get("atlas")
        if self.layout.report(self.cohort).exists() and drawn != self.atlases:
            raise UserError(
                f"The concepts have changed since the report of {self.cohort!r} was drawn. Run "
                f"`clear-hpv run {self.cohort}`, and take the number from the new report."
            )

    @property
    def atlases(self) -> list[str]:
        return self.model.publication.folders["atlas"]

    @property
    def needs_run(self) -> bool:
        """Whether merges or exclusions are saved that the published results lack."""
        saved = load_curation(self.layout, self.training)
        shown = alignments_of(self.model, self.backbone).get(ATLAS)
        has_merges = not shown or list(shown.owners) == self._owners(saved.merges)
        return not has_merges or saved.exclusions != self.model.snapshot.exclusions

    def name(self, concept: int, name: str, note: str | None, method: str | None = None) -> None:
        """Without a `note`, the earlier one stays. An empty name removes both."""
        method = method or next(
            iter(in_leading_order(alignments_of(self.model, self.backbone))), ""
        )
        self._check(method, [concept])
        name = " ".join(name.split())
        for what, text, most in [("name", name, LONGEST_NAME), ("note", note, LONGEST_NOTE)]:
            if len(text or "") > most:
                raise UserError(
                    f"That {what} has {len(text or '')} characters. Use at most {most}."
                )
        if note and not name:
            raise UserError("A note goes with a name. Give the concept one.")
        with saving(self.layout, self.training):
            names, key = load_names(self.model), (self.backbone, method, concept)
            former = place_names(self.model, names).get(key)
            while gone := place_names(self.model, names).get(key):
                # The parts of a merged concept keep their own names, for when it is taken apart.
                if self._is_of_a_part(gone, key) and (name or gone is not former):
                    break
                names = [each for each in names if each is not gone]
                if name:
                    break
            if name:
                kept = former.note if former and note is None else (note or "").strip()
                tiles = self._anchor(read_sample(self._atlas, method), concept)
                own = {"backbone": self.backbone, "method": method, "is_for_atlas_too": False}
                names.append(Name(name=name, note=kept, tiles=tiles, **own))
            save_names(self.model, names)

    def merge(self, concepts: Sequence[int]) -> None:
        """The first keeps its number."""
        self._check(ATLAS, concepts := list(dict.fromkeys(concepts)))
        if len(concepts) < 2:
            raise UserError("Give two or more concepts to merge.")
        shown = read_sample(self._atlas, ATLAS)
        merge = Merge(
            title=" + ".join(f"C{concept}" for concept in concepts),
            backbone=self.backbone,
            tiles=self._anchor(shown, *concepts),
            first=self._anchor(self._unmerged, concepts[0]),
        )
        with editing_curation(self.layout, self.training) as curation:
            curation.merges.append(merge)
            owners = self._owners(curation.merges)
            if len({owners[concept] for concept in shown.values()}) < 2:
                raise UserError(
                    "That would leave one concept, which explains nothing. Merge fewer."
                )

    def unmerge(self, concepts: Sequence[int]) -> None:
        """Takes the merged concepts that these are, or are part of, wholly apart."""
        with editing_curation(self.layout, self.training) as curation:
            owners = self._owners(curation.merges)
            for concept in concepts:
                if not 0 <= concept < len(owners) or owners.count(owners[concept]) < 2:
                    raise UserError(f"C{concept} of {self.training} is not merged with another.")
            undone = {owners[concept] for concept in concepts}
            curation.merges = [
                merge
                for merge in curation.merges
                if merge.backbone != self.backbone
                or undone.isdisjoint(owners[each] for each in merge.centroids(self._unmerged))
            ]

    def exclude(self, concept: int) -> None:
        from clear_hpv_assets.concepts.methods import atlas
        from clear_hpv_assets.engine.bags import load_fold
        from clear_hpv_assets.model.exclusions import FrozenAtlas

        self._check(ATLAS, [concept])
        self._anchor(shown := read_sample(self._atlas, ATLAS), concept)
        model = self.model
        if model.snapshot.checkpoints:
            raise UserError(
                f"The models of {self.training!r} are CLAM's own checkpoints, so they cannot learn "
                "without a concept. Remove `clam_run`, or keep only its splits in that folder."
            )
        folds = [load_fold(model, unit) for unit in model.units(graph.MODELS, Unit(self.backbone))]
        concepts = cast(atlas.Model, folds[0].concepts[ATLAS])
        content = FrozenAtlas(concepts, [fold.backbone for fold in folds]).to_bytes()
        named = place_names(model, load_names(model)).get((self.backbone, ATLAS, concept))
        exclusion = Exclusion(
            file=exclusion_file(content),
            concept=concept,
            title=f"C{concept}" + (f" {named.name}" if named else ""),
            before=self._main_figure(),
            before_of=model.cohort.backbones[0],
            held_out_by={
                key: fold
                for slide, fold in model.first_tested.items()
                for key in model.known_as(model.embedded[slide])
            },
            found_in=tuple(sorted(model.snapshot.sources_of_vectors)),
        )
        with editing_curation(self.layout, self.training) as curation:
            self._refuse_other_concepts(curation, exclusion)
            beside = {each.concept for each in curation.exclusions if each.file == exclusion.file}
            if {concept, *beside}.issuperset(shown.values()):
                raise UserError("That would leave no tiles. Exclude fewer concepts.")
            with atomic_path(self.layout.excluded(self.training) / exclusion.file, True) as partial:
                partial.write_bytes(content)
            if concept not in beside:
                curation.exclusions.append(exclusion)

    def include(self, concept: int, file: str = "") -> None:
        """Undoes the exclusion of this number that has the `file`, or else the latest."""
        with editing_curation(self.layout, self.training) as curation:
            own = [e for e in curation.exclusions if e.concept == concept and file in ("", e.file)]
            if not own:
                excluded = listing(each.title for each in curation.exclusions) or "none"
                raise UserError(
                    f"{self.training} has no excluded C{concept}. Excluded: {excluded}."
                )
            # A later atlas has never seen these tiles, and could take them for its own concept.
            if (last := curation.exclusions[-1]).file != own[-1].file:
                raise UserError(
                    f"{last.title} was excluded later, from the tiles that {own[-1].title} left. "
                    "Undo that first."
                )
            curation.exclusions.remove(own[-1])

    def add_review(self, text: str, source: object) -> Review:
        """A reviewer's new answer to a question takes the place of their earlier one."""
        try:
            review = Review.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(
                f"{source} is no finished review: {'.'.join(map(str, fault['loc']))} "
                f"{fault['msg'].lower()}. Give the file that the page `review.html` saves."
            ) from None
        grids = {slide.tiles.grid for slide in self.model.embedded.values()}
        if grids.isdisjoint(t.partition(":")[0] for each in review.answers for t in each.tiles):
            raise UserError(f"{source} is about no slide of {self.training!r}. Name its cohort.")
        if any(each.kind != "naming" and not (each.odd and each.chosen) for each in review.answers):
            raise UserError(f"{source} was changed after it was saved. Ask for it again.")
        with saving(self.layout, self.training):
            reviews = load_reviews(self.layout, self.training)
            earlier = [a for each in reviews if _is_by(each, review.reviewer) for a in each.answers]
            answers = {(a.kind, *sorted(a.tiles)): a for a in earlier + review.answers}
            whole = review.model_copy(update={"answers": list(answers.values())})
            others = [each for each in reviews if not _is_by(each, review.reviewer)]
            save_reviews(self.layout, self.training, [*others, whole])
        return review

    def remove_review(self, reviewer: str) -> None:
        with saving(self.layout, self.training):
            reviews = load_reviews(self.layout, self.training)
            if (others := [each for each in reviews if not _is_by(each, reviewer)]) == reviews:
                known = listing(each.reviewer for each in reviews) or "none"
                raise UserError(f"{self.training} has no review by {reviewer!r}. It has: {known}.")
            save_reviews(self.layout, self.training, others)

    @property
    def _unmerged(self) -> Sample:
        return read_sample(self._atlas, ATLAS, merged=False)

    def _owners(self, merges: list[Merge]) -> list[int]:
        self._check(ATLAS, [])
        k = len(alignments_of(self.model, self.backbone)[ATLAS].stability)
        return merged_into([m for m in merges if m.backbone == self.backbone], self._unmerged, k)

    def _check(self, method: str, concepts: Sequence[int]) -> None:
        alignments, name = alignments_of(self.model, self.backbone), self.training
        if method not in alignments:
            raise UserError(f"{name} has no concepts by {method!r}: {', '.join(alignments)}.")
        owners = alignments[method].owners
        for concept in concepts:
            if not 0 <= concept < len(owners):
                last = len(owners) - 1
                raise UserError(f"{name} has no concept {concept}. They count from 0 to {last}.")
            if owners[concept] != concept:
                raise UserError(
                    f"C{concept} of {name} is now part of C{owners[concept]}. Use that."
                )

    def _refuse_other_concepts(self, curation: Curation, new: Exclusion) -> None:
        """An exclusion takes the concept as it is shown, and follows those that are shown."""
        shown = alignments_of(self.model, self.backbone)[ATLAS].owners
        is_same = all(
            (then == new.concept) == (now == new.concept)
            for then, now in zip(shown, self._owners(curation.merges), strict=True)
        )
        earlier = [each for each in curation.exclusions if each.file != new.file]
        if not is_same or earlier != self.model.snapshot.exclusions:
            raise UserError(
                f"An earlier merge or exclusion changes the concepts of {self.training!r}. Wait "
                f"for its run, or run `clear-hpv run {self.training}`, and then choose again."
            )

    def _is_of_a_part(self, name: Name, key: ConceptKey) -> bool:
        best = max(each for each in matches(self.model, name) if each.key == key)
        return best.is_merged and not best.is_for_the_merger

    def _anchor(self, sample: Sample, *concepts: int) -> Anchor:
        if empty := set(concepts).difference(sample.values()):
            raise UserError(f"C{min(empty)} of {self.training} holds no tiles. Choose another.")
        return anchor_of(sample, *concepts)

    def _main_figure(self) -> Figure | None:
        metric = f"{self.model.target.main_metric}_pooled"
        with connect(self.layout) as connection:
            row = connection.execute(
                f"""SELECT {metric}, {metric}_low, {metric}_high FROM summary
                    WHERE (cohort, backbone, method, target, level)
                        = (?, ?, 'backbone', 'label', 'patient') AND {metric} IS NOT NULL""",
                [self.training, self.model.cohort.backbones[0]],
            ).fetchone()
        return Figure(value=row[0], low=row[1], high=row[2]) if row else None


def _is_by(review: Review, reviewer: str) -> bool:
    return review.reviewer.casefold() == reviewer.strip().casefold()
