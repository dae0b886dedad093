"""What the embeddings themselves show: copies of one slide, and features of two encoders."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from clear_hpv_assets.errors import listing
from clear_hpv_assets.features import copies
from clear_hpv_assets.features.spaces import split_by_space
from clear_hpv_assets.pipeline.checks import Check, CheckError
from clear_hpv_assets.pipeline.plan import Plan
from clear_hpv_assets.pipeline.slide_outputs import EMBEDDINGS_FILE, MEAN_FILE, Embedded
from clear_hpv_assets.store.bags import read_blocks, read_sample


def find_copies(
    slides: Sequence[Embedded], others: Sequence[Embedded], may_pair: np.ndarray | None = None
) -> Iterator[tuple[Embedded, Embedded]]:
    if may_pair is None:
        may_pair = np.ones((len(slides), len(others)), bool)
    pairs = copies.find_copies(list(map(_bag, slides)), list(map(_bag, others)), may_pair)
    return ((slides[i], others[j]) for i, j in pairs)


def check_no_copies(plan: Plan) -> None:
    slides = list(plan.embedded.values())
    patients = np.array([slide.entry.patient_id for slide in slides])
    pairs = {
        " = ".join(sorted(f"{s.id!r} (patient {s.entry.patient_id!r})" for s in pair))
        for pair in find_copies(slides, slides, patients[:, None] != patients)
    }
    Check.PATIENTS_APART.refuse(
        sorted(pairs),
        "The same slide is filed under different patients",
        "Their tiles are nearly all alike. Remove the copy, or correct its patient in the label "
        "table.",
    )
    if plan.training:
        training = plan.training.plan
        found = find_copies(slides, list(training.embedded.values()))
        Check.PATIENTS_APART.refuse(
            (f"{slide.id} (as {original.id})" for slide, original in found),
            f"These slides of {plan.cohort.name!r} are also in {training.cohort.name!r}, whose "
            "models score it",
            "Remove them from one of the two.",
        )


def check_one_encoder(plan: Plan) -> None:
    """Where a file does not name its encoder, its values must show that it is the others'."""
    plans = [plan, plan.training.plan] if plan.training else [plan]
    slides = [slide for each in plans for slide in each.embedded.values()]
    unnamed = any(slide.member.features and not slide.tiles.extractor for slide in slides)
    if not unnamed or plan.cohort.features_are_from_one_encoder:
        return
    group = split_by_space([_bag(slide).read_sample() for slide in slides])
    if group is None:
        return
    sides = [[s.id for s, own in zip(slides, side, strict=True) if own] for side in (group, ~group)]
    raise CheckError(
        f"The feature files of {' and '.join(repr(each.cohort.name) for each in plans)} fall into "
        "two groups that share no feature space, as those of two encoders do: "
        f"{len(sides[0])} slides ({listing(sides[0])}) and {len(sides[1])} "
        f"({listing(sides[1], 3)}). A model would tell the groups apart, not the tissue. Extract "
        "all features in one way. If you did, set `features_are_from_one_encoder: true`.",
        Check.ONE_ENCODER,
        sides[0],
    )


def _bag(slide: Embedded) -> copies.Bag:
    file = slide.bag_folder / EMBEDDINGS_FILE
    mean = np.load(slide.bag_folder / MEAN_FILE)
    return copies.Bag(
        mean, slide.bag.n_tiles, partial(read_sample, file), partial(read_blocks, file)
    )
