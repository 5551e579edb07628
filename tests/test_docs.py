import doctest
import re
from pathlib import Path

import pytest

import pubsub_spark as pubsub


@pytest.mark.parametrize(
    "name",
    [
        "assign_subscribers",
        "build_cost_overlay",
        "sub_channels",
        "build_topic_overlay",
        "build_routing_trees",
        "minimum_spanning_forest",
        "steiner_trees",
    ],
)
def test_the_docstring_example_runs(spark, name):
    [example] = doctest.DocTestFinder().find(getattr(pubsub, name), globs={"spark": spark})
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.filterwarnings("ignore::pubsub_spark.PubSubWarning")
def test_the_readme_example_runs(spark):
    readme, names = (Path(__file__).parents[1] / "README.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(code, names)
    assert names["plan"].summary.violations == {}
