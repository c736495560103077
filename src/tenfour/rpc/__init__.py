"""The wire protocol: JSON-RPC 2.0, derived from the declared operations."""
