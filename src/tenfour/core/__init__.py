"""The rules: agents, mail, channels, requests and the feed. Synchronous, with no host and no network."""
