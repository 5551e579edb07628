"""Topic-connected overlays."""
