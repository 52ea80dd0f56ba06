import argparse

from ..jobs.plan.options import PlanOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_target()
    parser.add_options(PlanOptions, without=("launches",))
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, PlanOptions)

    from ..jobs.common.blocking import block_on
    from ..jobs.plan.job import plan_job

    with quiet_stdout(arguments), progress_bar("planning"):
        plan = block_on(lambda: plan_job(arguments.target, options))
    show(arguments, plan)
    return 0 if plan.ok else 1
