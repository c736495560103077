"""The database, its migrations, the doorbell and the locks. Knows nothing of agents."""
