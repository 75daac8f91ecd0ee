"""Return an endpoint to its previous deployment, at its present size."""

import argparse

from sagemaker_tfs.cli import deploy
from sagemaker_tfs.tools.aws.plan import check_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME")
    add("--to", metavar="CONFIG", help="an endpoint config, as `status NAME` lists them")
    add("--variant", metavar="NAME", help="the one to roll back, if there are several")
    add("--region", help="default: your AWS configuration's")
    add("--dry-run", action="store_true", help="print the requests and change nothing")


def run(arguments: argparse.Namespace) -> None:
    names = {"NAME": arguments.name, "--to": arguments.to, "--variant": arguments.variant}
    for called, name in names.items():
        if name is not None:
            check_name(name, called)
    from sagemaker_tfs.tools.aws import rollback
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.session import open_session

    api = Api(open_session(arguments.region))
    deployment, config = rollback.prepare(api, arguments.name, arguments.variant, arguments.to)
    deploy.roll_out(api, deployment, arguments.dry_run)
    if not arguments.dry_run:
        print(f"{arguments.name} is in service, rolled back to a copy of {config}")
