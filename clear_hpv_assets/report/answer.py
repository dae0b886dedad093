"""The answer in plain words: how well the label is predicted, by what, and how sure that is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from clear_hpv_assets.regions.settings import class_key
from clear_hpv_assets.report.atlas import Atlas, AtlasEntry
from clear_hpv_assets.report.results import Estimate, Row, Scorecard
from clear_hpv_assets.report.slide_view import Concept
from clear_hpv_assets.report.subject import Subject
from clear_hpv_assets.report.wording import REFERENCES, counted, decimal, p_value, percent
from clear_hpv_assets.targets.base import Target

FEW_PATIENTS = 20
_NEARLY = 0.25
"""Of the way from chance to perfect, at most this much is left."""


@dataclass(frozen=True)
class Tally:
    """The labelled patients that were scored."""

    target: Target
    sizes: tuple[int, ...]
    """As the target's yardstick counts them."""
    is_external: bool = False

    @property
    def by_stratum(self) -> dict[str, int]:
        return dict(zip(self.target.strata, self.sizes, strict=False))

    @property
    def chance(self) -> float:
        return self.target.yardstick.chance

    @property
    def reach_of_chance(self) -> float:
        """How far from chance the main metric of a model of noise strays, 19 times in 20.

        Cross-validation up to doubles the variance, as each patient both trains and tests.
        """
        return (1.96 if self.is_external else 2.5) * self.target.yardstick.chance_error(self.sizes)


def headline(model: Scorecard, tally: Tally) -> str | None:
    """None where the main metric is undefined."""
    target = tally.target
    if (main := model.metrics[target.main_metric]).value is None:
        return None
    patients = f"{counted(model.n, 'patient')} that it had not seen"
    figure = f"{target.main_title} {decimal(main.value)}{interval(main)} in {patients}"
    verb, rest = target.task
    is_below = main.high is not None and main.high < tally.chance
    if is_below and tally.chance - main.value > tally.reach_of_chance:
        return f"The model ranks the patients the wrong way round: {figure}."
    if not beats_chance(model, tally):
        return f"The model is not shown to {verb} {rest}: {figure}."
    return f"The model {verb}s {rest} with {figure}."


def beats_chance(card: Scorecard, tally: Tally) -> bool:
    main = card.metrics[tally.target.main_metric]
    if main.value is None or main.low is None:
        return False
    return main.low > tally.chance and main.value - tally.chance > tally.reach_of_chance


def leading_concepts(atlas: Atlas, target: Target) -> list[AtlasEntry]:
    """The concepts that are most clearly richer in each group: two, or one where there are many."""
    ranked = sorted(atlas.entries, key=lambda entry: -entry.profile.lead)
    most = 2 if len(target.contrasted) == 2 else 1
    by_group = ([each for each in ranked if each.profile.richer_in == g] for g in target.contrasted)
    return [entry for own in by_group for entry in own[:most]]


def given_away_by_site(cards: Sequence[Scorecard], tally: Tally) -> list[str]:
    """Then a model can do well by knowing each hospital's stain, and nothing of the disease."""
    target = tally.target
    for card in (card for card in cards if card.predictor.method == "site"):
        value = card.metrics[target.main_metric].value
        if beats_chance(card, tally) and value and 1 - value <= (1 - tally.chance) * _NEARLY:
            return [
                f"The hospital nearly gives the {target.name} away: alone it reaches "
                f"{target.main_title} {decimal(value)}. The model may recognise the hospital "
                "rather than the tissue. An external cohort tests that, or the setting "
                "folds_by_site."
            ]
    return []


def against_references(
    comparisons: Sequence[Row], own: Scorecard, tally: Tally, who: str = "The model"
) -> list[tuple[bool, str]]:
    """For each row of `comparisons`, whether that predictor comes out ahead, and a sentence."""
    findings, metric = [], tally.target.main_metric
    for row in comparisons:
        name = REFERENCES[row["reference"]]
        ours, theirs = row[f"own_{metric}"], row[f"reference_{metric}"]
        is_ahead = beats_chance(own, tally) and (row["ci_low"] or 0) > 0
        test = "" if row["p"] is None else f" ({p_value(row['p'])})"
        figures = f"{tally.target.main_title} {decimal(ours)} against {decimal(theirs)}{test}"
        if row["method"] == "combined":
            verb = "adds to" if is_ahead else "is not shown to add to"
            sentence = f"{who} {verb} the covariates: together, {figures}."
        elif theirs < tally.chance:  # Held-out folds rank a fit to noise there, which is no merit.
            is_ahead = beats_chance(own, tally)
            sentence = f"{name[0].upper()}{name[1:]} does no better than chance."
        elif is_ahead:
            sentence = f"{who} beats {name}: {figures}."
        elif (row["ci_high"] or 0) < 0:
            sentence = f"{who} is worse than {name}: {figures}."
        elif round(ours, 2) > round(theirs, 2):
            sentence = f"{who} is not clearly better than {name}: {figures}."
        else:
            sentence = f"{who} does not beat {name}: {figures}."
        findings.append((is_ahead, sentence))
    return findings


def cautions(tally: Tally, concepts: Sequence[Concept]) -> list[str]:
    found = []
    fewest, are = tally.target.fewest(tally.sizes)
    if 0 < fewest < FEW_PATIENTS:
        found.append(f"Only {counted(fewest, 'patient')} {are}, so every figure is rough.")
    for mark, text in {
        "unstable": "Unstable, as other patients would group their tiles differently: {1} ({0}).",
        "one site": "Mostly from one site: {1} ({0}).",
        "one slide": "Mostly from one slide: {1} ({0}).",
    }.items():
        if marked := [f"C{concept.id}" for concept in concepts if mark in concept.marks]:
            found.append(
                text.format(f"{len(marked)} of {len(concepts)} concepts", ", ".join(marked))
            )
    return found


def chosen_afterwards(subject: Subject, model: Scorecard, backbone: str) -> list[str]:
    """For each excluded concept, the main figure that was seen before, beside today's."""
    target, sentences = subject.target, []
    now, first = model.metrics[target.main_metric], subject.backbones[0]
    for exclusion in subject.exclusions:
        title = f"\u201c{exclusion.title}\u201d"
        sentence = f"The tiles of the former concept {title} are left out of every slide."
        if exclusion.before and not subject.scored_by:
            before, whose = Estimate(**exclusion.before.model_dump()), exclusion.before_of or first
            was = f"was {decimal(before.value)}{interval(before)} before"
            sentence += (
                f" {target.main_title} {was}, and is {decimal(now.value)}{interval(now)} now."
                if whose == backbone and now.value is not None
                else f" {target.main_title} of {whose} {was}."
            )
        sentences.append(sentence)
    if sentences:
        sentences[-1] += " That choice was made" if len(sentences) == 1 else " These were chosen"
        sentences[-1] += (
            f" after seeing the results of {subject.scored_by}. This cohort tests it fairly only "
            "if its own results played no part."
            if subject.scored_by
            else " after seeing the results, so only an external cohort can confirm the new figure."
        )
    return sentences


def tiles_left_out(subject: Subject, slides: Sequence[Row]) -> list[tuple[bool, str]]:
    """What sampling and annotations did to the tiles, and whether each sentence calls for care."""
    own, found = subject.regions, []
    if unsampled := share_left_out(slides, "n_unsampled"):
        share = percent(unsampled)
        found.append((False, f"Large slides are sampled, which leaves out {share} of the tiles."))
    if own:
        share = percent(share_left_out(slides, "n_outside"))
        found.append((False, f"Only tiles {own} are used. That leaves out {share} of the tiles."))
        if n := subject.n_unannotated:
            verb = "has no annotations and is" if n == 1 else "have no annotations and are"
            found.append((True, f"{counted(n, 'slide')} {verb} used whole."))
    if contrast := unlike_training(subject):
        found.append((True, contrast + " Tissue that it never saw may mislead it." * (not own)))
    return found


def unlike_training(subject: Subject) -> str | None:
    """Says so if an external cohort's tiles were not chosen as the model's were."""
    sides = subject.training_regions, subject.regions
    learnt, given = (f"tiles {each}" if each else "whole slides" for each in sides)
    if subject.scored_by and class_key(learnt) != class_key(given):
        return f"The model was trained on {learnt}, but here scores {given}."
    return None


def share_left_out(slides: Sequence[Row], reason: str) -> float:
    """Of all tiles of the slides in use. The `reason` is a column, such as `n_outside`."""
    counts = count_tiles(slide for slide in slides if slide["status"] == "ok")
    return counts[reason] / sum(counts.values())


def count_tiles(slides: Iterable[Row]) -> dict[str, int]:
    """Those in use, and those left out for each reason."""
    rows, columns = list(slides), ("n_tiles", "n_unsampled", "n_outside", "n_excluded")
    return {column: sum(row[column] or 0 for row in rows) for column in columns}


def interval(estimate: Estimate) -> str:
    ends = f" (95% interval {decimal(estimate.low)} to {decimal(estimate.high)})"
    return ends if estimate.has_interval else ""
