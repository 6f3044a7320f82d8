"""The rules of a run, with no IO: the same code decides in one process and on a cluster."""
