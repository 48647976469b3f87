"""The closed-form solver for constant drift between fixed bounds."""
