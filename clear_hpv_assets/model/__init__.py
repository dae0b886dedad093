"""A cohort's trained model as one value, and the file in which it travels."""
