"""A plan's figures as HTML. It needs no Spark job and no other package."""

from html import escape

from pubsub_spark.errors import InputError
from pubsub_spark.plans.compare import compare
from pubsub_spark.plans.plan import Plan
from pubsub_spark.plans.summary import shown


def headlines(plan: Plan, against: Plan | None = None) -> list[str]:
    """What it saves, how near optimal it is, and what it breaks."""
    summary, objective = plan.summary, plan._goal
    value, (name, other) = getattr(summary, plan.objective), plan._options["baseline"]
    if against is not None:
        if not isinstance(against, Plan):
            raise InputError(f"against must be a plan, not a {type(against).__name__}.")
        name, table = "the plan in use", compare({"against": against, "this plan": plan})
        other = table[plan.objective]["against"].item()
    saving = f"A {objective} of {shown(value)}, as with {name}."
    if other and value != other:
        change = f"{abs(1 - value / other):.1%} {'less' if value < other else 'more'}"
        saving = f"{change} than {name}: a {objective} of {shown(value)} against {shown(other)}."
    proof = "There is no proven bound for this plan."
    if summary.gap is not None and not summary.violations:
        left = 1 - 1 / (1 + summary.gap)
        proof = f"No plan has under {shown(summary.lower_bound)}: at most {left:.1%} more to save."
        proof = proof if summary.gap > 1e-6 else "Proven optimal."
    elif summary.lower_bound:
        proof = f"No plan within the limits has under {shown(summary.lower_bound)}."
    elif summary.lower_bound == 0:
        proof = "No bound above zero is proven for this plan."
    broken = [f"Limits broken: {shown(summary.violations)}."] * bool(summary.violations)
    return [saving, proof, *broken]


def table(plan: Plan) -> str:
    rows = (
        f'<tr><th style="text-align:left">{escape(name)}</th><td>{escape(value)}</td></tr>'
        for name, value in plan.summary.lines().items()
    )
    return f"<table>{''.join(rows)}</table>"


def in_notebook(plan: Plan) -> str:
    title = f"<strong>{escape(plan.problem.capitalize())}</strong>"
    return f"<div><p>{'<br>'.join([title, *map(escape, headlines(plan))])}</p>{table(plan)}</div>"
