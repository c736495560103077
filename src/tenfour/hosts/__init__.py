"""What Tenfour does inside agent hosts: their sessions, slash commands and set-up."""
