"""Follow the Fokker-Planck equation through time."""
