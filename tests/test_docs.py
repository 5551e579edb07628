import doctest
import re
from pathlib import Path

import pytest

import pubsub_spark as pubsub


def test_the_docstring_example_runs(spark):
    [example] = doctest.DocTestFinder().find(pubsub.assign_subscribers, globs={"spark": spark})
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.filterwarnings("ignore::pubsub_spark.PubSubWarning")
def test_the_readme_example_runs(spark):
    readme, names = (Path(__file__).parents[1] / "README.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(code, names)
    assert names["plan"].summary.violations == {}
