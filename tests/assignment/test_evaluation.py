import pandas as pd
import pytest

import pubsub_spark as pubsub
from tests import cases, naive

pytestmark = pytest.mark.usefixtures("spark")
BROKERS = pd.DataFrame(
    {
        "id": ["hq", "hub", "near", "far"],
        "parent": [None, "hq", "hub", "hq"],
        "location": [[0.0], [1.0], [2.0], [50.0]],
    }
)
SUBSCRIBERS = pd.DataFrame(
    {"id": range(6), "location": [[3.0]] * 6, "x_min": range(0, 60, 10), "x_max": range(5, 65, 10)}
)


def evaluate(brokers, **options):
    assignments = pd.DataFrame({"id": range(len(brokers)), "broker": brokers})
    return pubsub.evaluate_assignment(
        SUBSCRIBERS, BROKERS, assignments, attributes=["x"], **options
    )


def test_a_plan_evaluates_to_its_own_figures():
    tables = cases.subscribers(200), cases.brokers(cases.UNBALANCED)
    options = {"attributes": ["x", "y"], "load_factor": 3, "max_detour": 1, "effort": 0.3}
    plan = pubsub.assign_subscribers(*tables, **options)
    same = pubsub.evaluate_assignment(*tables, plan.assignments, filters=plan.filters, **options)
    assert same.summary.bandwidth == pytest.approx(plan.summary.bandwidth)
    assert same.summary.violations == {}
    fitted = pubsub.evaluate_assignment(*tables, plan.assignments, **options)
    naive.check_assignment(fitted, cases.network(tables[1]), "xy", max_detour=1)
    assert cases.pairs(fitted) == cases.pairs(plan)
    assert fitted.summary.bandwidth <= 1.1 * plan.summary.bandwidth


def test_every_kind_of_violation_is_counted_and_named():
    filters = pd.DataFrame(
        [("near", 0, 15), ("near", 90, 99), ("hub", 0, 50), ("far", 30, 35)],
        columns=["broker", "x_min", "x_max"],
    )
    plan = evaluate(
        ["near", "near", "near", "far", "hub"],
        filters=filters,
        max_filters=1,
        load_factor=1,
    )
    offenders = {(row.kind, row.id, row.broker) for row in plan.problems.collect()}
    assert offenders == {
        ("uncovered", 2, "near"),
        ("latency", 3, "far"),
        ("not_a_leaf", 4, None),
        ("unassigned", 5, None),
        ("nesting", None, "near"),
        ("filter_count", None, "near"),
    }
    assert plan.summary.violations == {kind: 1 for kind, *_ in offenders}


def test_deployed_filters_count_in_full_however_they_overlap():
    filters = pd.DataFrame({"broker": "near", "x_min": range(900), "x_max": range(1000, 1900)})
    assert evaluate(["near"] * 6, filters=filters).summary.bandwidth == 1899


def test_load_is_a_violation_only_if_it_could_have_been_lower():
    assert evaluate(["near"] * 6, filters="none").summary.violations == {}
    plan = evaluate(["near"] * 6, filters="none", max_detour=100)
    assert [tuple(row) for row in plan.problems.collect()] == [("load", None, "near", 6, 4)]
    assert plan.summary.bandwidth == pytest.approx(3 * 55)


@pytest.mark.parametrize(
    ("brokers", "message"),
    [(["moon"], "unknown 'broker'.*'moon'"), (["near"] * 7, "1 id unknown in subscribers")],
)
def test_unknown_references_are_errors(brokers, message):
    with pytest.raises(pubsub.InputError, match=message):
        evaluate(brokers)


def test_compare_refuses_different_units():
    by_events = evaluate(["near"] * 6, filters="none", events=pd.DataFrame({"x": [1]}))
    with pytest.raises(pubsub.InputError, match="one unit"):
        pubsub.compare({"a": by_events, "b": evaluate(["near"] * 6, filters="none")})
