"""OpenAI's chat API, with each served agent, team or pattern as a model.

`routes` takes a `request`, which becomes a run. `reply` waits for that and sends its answer, which
`tokens` follows while it is being written.
"""
