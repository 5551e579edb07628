"""Subscriber assignment: which broker each subscriber uses, and what each broker filters."""
