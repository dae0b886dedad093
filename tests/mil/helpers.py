"""Small models and bags, and the paper's patients."""

import numpy as np
import pandas as pd
import torch

from clear_hpv_assets.mil.backbones import build
from clear_hpv_assets.mil.settings import TrainingSettings, backbone_names

WIDTH = 12
BACKBONES = backbone_names()


def small(**changes):
    narrow = {"hidden_width": 32, "attention_width": 16, "learning_rate": 3e-3}
    return TrainingSettings(**narrow | changes)


def random_model(name):
    """Untrained, with weights large enough that attention is far from uniform."""
    model = build(name, WIDTH, small())
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3, generator=generator)
    return model


def random_bag(n_tiles, seed=0):
    bag = np.random.default_rng(seed).normal(size=(n_tiles, WIDTH)).astype(np.float16)
    bag.flags.writeable = False
    return bag


def planted(n_slides, seed, n_tiles=30, n_telling=6):
    """Bags and labels. The first tiles of each positive bag are the telling ones."""
    bags = np.random.default_rng(seed).normal(size=(n_slides, n_tiles, WIDTH)).astype(np.float16)
    labels = np.arange(n_slides) % 2 == 1
    bags[labels, :n_telling, :4] += 3
    return list(bags), labels


def hnsc_fold(real_data, fold):
    """The slide ids, bags and labels of each side of one of the reference run's splits."""
    tcga = real_data / "tcga"
    status = pd.read_csv(tcga / "hnsc/labels.csv", index_col="slide_id").hpv_status
    splits = pd.read_csv(tcga / f"clam_run/splits_{fold}.csv")
    sides = {}
    for side in ("train", "val", "test"):
        ids = list(splits[side].dropna())
        bags = [torch.load(tcga / f"hnsc/features/{i}.pt", weights_only=True).numpy() for i in ids]
        sides[side] = (ids, bags, (status[ids] == "HPV+").to_numpy())
    return sides
