"""Channels whose entries cross through a NATS broker, instead of from peer to peer."""
