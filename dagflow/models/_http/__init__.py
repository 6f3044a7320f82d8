"""Models behind an HTTP API: `model` sends the requests, and each API has a file."""
