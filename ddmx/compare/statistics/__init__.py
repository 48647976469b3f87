"""Statistics of plain samples. Nothing here sees a fit."""
