"""Graph algorithms on Spark, and the only use of GraphFrames."""
