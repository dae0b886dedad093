"""Figures, pages and GeoJSON."""
