"""Each stage of the product, timed beside the usual recipe."""
