"""A proven lower bound, whose by-product is a good first plan."""
