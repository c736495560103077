"""What crosses between machines."""
