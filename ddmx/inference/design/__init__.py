"""How a spec meets trials: what is learned from them once, and how it is applied to any."""
