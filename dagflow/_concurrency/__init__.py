"""Event loops, threads and waiting across them. Nothing here knows of graphs or runs."""
