"""Our own search for an overlay of least fan-out."""
