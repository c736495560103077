"""What joins the parts: the health checks and the demo."""
