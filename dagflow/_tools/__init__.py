"""Functions, tasks and agents as tools: their schemas, and the checks on a model's arguments."""
