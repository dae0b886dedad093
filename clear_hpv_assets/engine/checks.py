"""What must hold before an output is stored. Dagster shows each as an asset check."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum

from clear_hpv_assets.errors import UserError, listing


class Check(Enum):
    EMBEDDINGS_COMPLETE = "Every tile has one finite embedding, of one width throughout."
    ENOUGH_SLIDES = "No more than `max_failed_share` of the labelled slides failed."
    ONE_ENCODER = "The slides' features share one space."
    PATIENTS_APART = (
        "No patient, and no copy of a slide, is on two sides of a fold, or in a training and an "
        "external cohort."
    )
    FRACTIONS_SUM_TO_ONE = "Each slide's fractions sum to 1."
    UP_TO_DATE = "It follows from the cohort file, its tables and any training cohort as they are."

    @property
    def stops_the_run(self) -> bool:
        return self is not Check.UP_TO_DATE

    def refuse(self, offenders: Iterable[str], problem: str, remedy: str) -> None:
        if offenders := list(offenders):
            raise CheckError(f"{problem}: {listing(offenders)}. {remedy}", self, offenders)


class CheckError(UserError):
    def __init__(self, message: str, check: Check, offenders: list[str]) -> None:
        super().__init__(message, check, offenders)  # All in `args`, so that it pickles.
        self.check = check
        self.offenders = offenders

    def __str__(self) -> str:
        return str(self.args[0])


def refuse_mixed(what: str, by_slide: Mapping[str, object]) -> None:
    for usual, _ in Counter(by_slide.values()).most_common(1):
        Check.EMBEDDINGS_COMPLETE.refuse(
            (f"{slide_id} ({value})" for slide_id, value in by_slide.items() if value != usual),
            f"Most feature files have {usual} {what}, but these do not",
            "Keep one encoder's features in the folder.",
        )
