"""A fold's model as MLflow loads it. This file is copied into each registered version."""

import json
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.pyfunc import PythonModel, PythonModelContext

from clear_hpv_assets.explainer import FoldModel, load_predictors, stack_inputs
from clear_hpv_assets.model.calibrator import Calibrator
from clear_hpv_assets.model.frames import bag_and_cells


class ExplainedPrediction(PythonModel):
    """Takes one slide's embeddings (tiles, width), and gives a row for each predictor.

    The rows are those of the `predictions` view. `fractions` and `contributions` are lists by
    aligned concept id, where the predictor reads concepts.
    """

    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["fold"])
        self.model = FoldModel.load(folder, folder)
        self.predictors = load_predictors(folder)
        self.aligned_ids = json.loads((folder / "aligned_ids.json").read_text())
        self.calibrator = Calibrator.model_validate_json((folder / "calibrator.json").read_text())

    def predict(
        self, context: PythonModelContext, model_input: np.ndarray, params: Any = None
    ) -> pd.DataFrame:
        explained = self.model.explain(*bag_and_cells(model_input))
        inputs = stack_inputs([explained.inputs])
        rows: list[dict[str, Any]] = []
        for predictor in self.predictors:
            row = predictor.rows(inputs)[0] | {"margin": explained.margin, "bias": explained.bias}
            if found := explained.assignments.get(predictor.method):
                order = np.argsort(self.aligned_ids[predictor.method])
                row["fractions"] = found.fractions[str(predictor.weighting)][order].tolist()
                row["contributions"] = explained.contributions[predictor.method][order].tolist()
            rows.append(self.calibrator.applied_to(row))
        return pd.DataFrame(rows)


mlflow.models.set_model(ExplainedPrediction())
