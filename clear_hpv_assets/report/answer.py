"""The answer in plain words: how well the label is predicted, by what, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clear_hpv_assets.report.atlas import Atlas, AtlasEntry
from clear_hpv_assets.report.results import Estimate, Row, Scorecard
from clear_hpv_assets.report.slide_view import Concept
from clear_hpv_assets.report.subject import Subject
from clear_hpv_assets.report.wording import REFERENCES, counted, decimal, p_value, percent

FEW_PATIENTS = 20


@dataclass(frozen=True)
class Tally:
    """The labels of the patients that were scored, and the model's calls on their slides."""

    positive: int
    negative: int
    called_positive: int
    slides: int
    is_external: bool = False


def headline(subject: Subject, model: Scorecard, tally: Tally) -> str:
    auc, accuracy = model.metrics["auc"], model.metrics["accuracy"]
    positive, negative = subject.positive_name, subject.negative_name
    patients = f"{counted(model.n, 'patient')} that it had not seen"
    if accuracy.value is None:
        return (
            f"The model calls {tally.called_positive:,} of {counted(tally.slides, 'slide')} "
            f"{positive}. They have no labels, so how often that is right is unknown."
        )
    if auc.value is None:
        only = positive if tally.positive else negative
        return (
            f"The model is right about {percent(accuracy.value)}{interval(accuracy, True)} of "
            f"{patients}. All are {only}, so how well it tells the classes apart is unknown."
        )
    figure = f"AUC {decimal(auc.value)}{interval(auc)} in {patients}"
    if 0.5 - auc.value > _reach_of_chance(tally) and auc.high is not None and auc.high < 0.5:
        return f"The model ranks {positive} and {negative} the wrong way round: {figure}."
    if not tells_apart(model, tally):
        return f"The model is not shown to tell {positive} from {negative}: {figure}."
    return f"The model tells {positive} from {negative} with {figure}."


def tells_apart(model: Scorecard, tally: Tally) -> bool:
    auc = model.metrics["auc"]
    if auc.value is None or auc.low is None:
        return False
    return auc.low > 0.5 and auc.value - 0.5 > _reach_of_chance(tally)


def leading_concepts(atlas: Atlas) -> list[AtlasEntry]:
    """Up to two concepts that are clearly richer in each class, the positive class's first."""
    ranked = sorted(atlas.entries, key=lambda entry: -abs(entry.profile.lean))
    richer = [entry for entry in ranked if entry.profile.lean > 0]
    return richer[:2] + [entry for entry in ranked if entry.profile.lean < 0][:2]


def against_references(
    comparisons: Sequence[Row], own: Scorecard, tally: Tally, who: str = "The model"
) -> list[tuple[bool, str]]:
    """For each row of `comparisons`, whether that predictor comes out ahead, and a sentence."""
    findings = []
    for row in comparisons:
        name, ours, theirs = REFERENCES[row["reference"]], row["own_auc"], row["reference_auc"]
        is_ahead = tells_apart(own, tally) and (row["ci_low"] or 0) > 0
        test = "" if row["p"] is None else f" ({p_value(row['p'])})"
        figures = f"AUC {decimal(ours)} against {decimal(theirs)}{test}"
        if row["method"] == "combined":
            verb = "adds to" if is_ahead else "is not shown to add to"
            sentence = f"{who} {verb} the covariates: together, {figures}."
        elif theirs < 0.5:  # Held-out folds rank a fit to noise under 0.5, which is no merit.
            is_ahead = tells_apart(own, tally)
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


def cautions(subject: Subject, tally: Tally, concepts: Sequence[Concept]) -> list[str]:
    found = []
    fewest, name = min(
        (tally.positive, subject.positive_name), (tally.negative, subject.negative_name)
    )
    if 0 < fewest < FEW_PATIENTS:
        verb = "is" if fewest == 1 else "are"
        found.append(f"Only {counted(fewest, 'patient')} {verb} {name}, so every figure is rough.")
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


def _reach_of_chance(tally: Tally) -> float:
    """How far from 0.5 the AUC of a model of noise strays, 19 times in 20 (Mann and Whitney 1947).

    Cross-validation up to doubles the variance, as each patient both trains and tests.
    """
    pairs = tally.positive * tally.negative
    error = math.sqrt((tally.positive + tally.negative + 1) / (12 * pairs))
    return (1.96 if tally.is_external else 2.5) * error


def interval(estimate: Estimate, as_percent: bool = False) -> str:
    if not estimate.has_interval:
        return ""
    write = percent if as_percent else decimal
    return f" (95% interval {write(estimate.low)} to {write(estimate.high)})"
