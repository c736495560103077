"""Links between machines over iroh: finding peers, and carrying the sync protocol to them."""
