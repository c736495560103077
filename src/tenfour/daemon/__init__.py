"""What joins the parts: the background process and its duties, set-up, health checks and the demo."""
