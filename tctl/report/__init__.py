"""Figures for people. They need the `report` extra, which only this package imports, on first use."""
