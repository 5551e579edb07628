"""The local search behind `method="auto"`: ruin some filters, repair them, anneal."""
