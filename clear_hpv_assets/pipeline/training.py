"""The `mil_models` step: each fold's backbone, trained or taken from a CLAM run."""

from collections.abc import Sequence
from functools import partial

from clear_hpv_assets.explainer import WEIGHTS_FILE
from clear_hpv_assets.mil import weights
from clear_hpv_assets.mil.clam_checkpoint import check_class_order, load_clam_checkpoint
from clear_hpv_assets.mil.training import train
from clear_hpv_assets.pipeline.plan import Plan, Unit, unfinished
from clear_hpv_assets.pipeline.runtime import Runtime, Task
from clear_hpv_assets.pipeline.unpacking import open_bags, unpack
from clear_hpv_assets.store.outputs import writing_output
from clear_hpv_assets.store.schemas import LOSSES
from clear_hpv_assets.store.tables import write_rows


def train_models(runtime: Runtime, plan: Plan, folds: Sequence[int]) -> int:
    units = unfinished(plan, "models", folds)
    if units:
        unpack(runtime, plan)
    return runtime.run("Training", [Task(str(u), partial(_train, plan, u)) for u in units])


def _train(plan: Plan, unit: Unit) -> None:
    fold = plan.folds[unit.fold]
    training, validation = plan.pick(fold.train), plan.pick(fold.val)
    bags, labels = open_bags(plan, training), [bool(slide.entry.label) for slide in training]
    checkpoint = plan.intake.checkpoints.get(unit.fold)
    losses = []
    if checkpoint and checkpoint.backbone == unit.backbone:
        with checkpoint.unchanged():
            model = load_clam_checkpoint(checkpoint.path, training[0].bag.width)
        check_class_order(model, bags, labels, checkpoint.path)
    else:
        trained = train(
            unit.backbone,
            bags,
            labels,
            open_bags(plan, validation),
            [bool(slide.entry.label) for slide in validation],
            plan.cohort.training,
            plan.cohort.seed,
        )
        model = trained.model
        curves = zip(trained.train_losses, trained.val_losses, strict=True)
        losses = [
            unit.keys
            | {"epoch": epoch, "train_loss": a, "val_loss": b, "kept": epoch == trained.best_epoch}
            for epoch, (a, b) in enumerate(curves)
        ]
    with writing_output(unit.models) as folder:
        weights.save(model, folder / WEIGHTS_FILE)
        write_rows(folder, LOSSES, losses)
