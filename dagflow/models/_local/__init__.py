"""A model in this process: its download, its conversion and its server."""
