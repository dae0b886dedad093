"""Opening slides, finding tissue, laying out tiles and reading them."""
