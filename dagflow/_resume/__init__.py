"""Takes a run up from its record, or from another run's: `opening` is the way in."""
