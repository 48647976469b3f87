"""``python -m ddmx``."""

from ddmx.cli import main

main()
