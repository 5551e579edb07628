"""Our own solver, for whichever kinds of attribute there are."""

from pubsub_spark.assignment import by_range, by_value
from pubsub_spark.assignment.problem import Problem, Solution
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.assignment.block import Block


def solve(problem: Problem) -> Solution:
    return (by_value if problem.space.categories else by_range).solve(problem)


def fit_filters(problem: Problem, blocks: Blocks[Block]) -> Solution:
    """Good filters for the leaves that the rows already have."""
    return (by_value if problem.space.categories else by_range).fit_filters(problem, blocks)
