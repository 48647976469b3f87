"""Formulas and links: from a trial's columns to a parameter's value."""
