"""What a model reads: the library's prompts, and a user's values, files and messages as text."""
