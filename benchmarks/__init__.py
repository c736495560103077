"""Speed, as ratios to this machine's floors within one run."""
