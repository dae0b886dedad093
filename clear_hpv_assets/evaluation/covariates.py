"""Clinical variables as columns of numbers."""

import numpy as np
import pandas as pd


def encode(covariates: pd.DataFrame, known: np.ndarray) -> np.ndarray:
    """(n, C) standardised columns, with all that is learnt taken from the rows `known` (n,).

    A missing number becomes the median, with a column that marks it. A missing category is one
    more category.
    """
    columns = []
    for _, values in covariates.items():
        if pd.api.types.is_numeric_dtype(values):
            columns += [values.fillna(values[known].median()).fillna(0), values.isna()]
        else:
            values = values.fillna("")
            columns += [values == level for level in sorted(set(values[known]))]
    design = np.column_stack([np.zeros(len(known)), *columns]).astype(float)
    spread = design[known].std(axis=0)
    varies = spread > 1e-12
    return (design - design[known].mean(axis=0))[:, varies] / spread[varies]
