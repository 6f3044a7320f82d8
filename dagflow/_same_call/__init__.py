"""The one rule for when an old result answers a new call: it is what a fresh run would give.

The cache, `reuse=`, `evaluate` and a finished run's id all ask here. A call is described by
*parts*: named digests of its arguments, of the code and variables that it reaches, and of its
user. Two calls are the same if all their parts are. What cannot be compared is never equal.
"""
