"""Records a model's calls, and replays them under later prompts."""
