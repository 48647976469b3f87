"""The HTML report of a run, and the export of its tables and figures."""
