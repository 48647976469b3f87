"""What an experiment declares, and how a declaration is read."""
