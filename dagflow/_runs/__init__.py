"""`Run`, the handle that users hold, and the sessions behind it.

A session is where a run lives: in this process, in a journal alone, or on a cluster. A `Runner`
chooses the event loop that drives a session, and lets other threads wait for it.
"""
