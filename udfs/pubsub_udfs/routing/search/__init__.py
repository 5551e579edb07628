"""Our own search for groups and their trees."""
