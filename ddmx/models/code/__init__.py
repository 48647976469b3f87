"""A user's code: how it is imported, and how a change to it is noticed."""
