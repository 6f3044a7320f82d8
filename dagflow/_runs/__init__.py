"""`Run`, the handle that users hold, and what is behind it.

A session is where a run lives: in this process, in a journal alone, or on a cluster. The `Runner`
moves it through its stages. In this process, the `Driver` runs its tasks, each as an attempt.
"""
