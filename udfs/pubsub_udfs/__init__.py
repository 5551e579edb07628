"""Everything that an executor imports: UDF bodies and compiled kernels.

Internal to pubsub-spark. It imports neither PySpark nor `pubsub_spark`.
"""
