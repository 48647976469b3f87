"""From decisions to what is recorded: non-decision time, lapses, deadlines and cut-offs."""
