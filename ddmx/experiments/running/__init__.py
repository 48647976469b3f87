"""Get the fits and analyses of an experiment done, once."""
