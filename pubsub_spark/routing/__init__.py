"""Content-aware routing trees."""
