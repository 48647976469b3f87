"""Results on disk, in the present format and in earlier ones."""
