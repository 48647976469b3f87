"""From a Spec and trials to estimates, and from estimates to predictions."""
