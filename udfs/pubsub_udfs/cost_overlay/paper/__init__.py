"""The methods of Zhao and Wu."""
