"""The history test."""
