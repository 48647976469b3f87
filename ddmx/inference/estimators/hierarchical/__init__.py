"""Hierarchical Bayesian fits: subjects drawn from a group, sampled with NUTS."""
