"""Goals: launching workers, giving them worktrees, and checking, reviewing and merging what they do."""
