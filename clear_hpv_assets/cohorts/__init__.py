"""The cohort file, label tables, matching slides to patients, and folds."""
