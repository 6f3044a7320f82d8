"""Runs graphs.

`Execution` joins the scheduler to nodes and values, and does no IO. A driver feeds it the results
of tasks: `Driver` here, and the Temporal workflow in `dagflow.cluster`. A `Session` is where a run
lives, and `Run` is the user's handle on a session.
"""
