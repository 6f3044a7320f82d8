"""What happened in a run: its log of events, and the records folded from it."""
