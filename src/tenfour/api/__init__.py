"""Every operation, declared once with its types, kind and help. The surfaces are derived from these."""
