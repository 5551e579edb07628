"""Maps the two source roots into one wheel. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["pubsub_spark*"]) + find_packages("udfs"),
    package_dir={"pubsub_spark": "pubsub_spark", "pubsub_udfs": "udfs/pubsub_udfs"},
    py_modules=["pubsub_spark_cli"],
    package_data={"": ["py.typed"]},
)
