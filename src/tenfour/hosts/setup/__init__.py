"""Wiring Tenfour into hosts and git, and taking it out again, without harming what is there."""
