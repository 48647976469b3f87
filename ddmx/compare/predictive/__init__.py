"""How well models predict trials that they have not seen."""
