"""Summaries that read several subjects: `tenfour status`, `tenfour conflicts` and the control room."""
