"""Delete an endpoint, with the models and configs that deploy made for it."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--region", help="default: your AWS configuration's")


def run(arguments: argparse.Namespace) -> None:
    from sagemaker_tfs.tools.aws import removal
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.session import open_session

    removal.delete(Api(open_session(arguments.region)), arguments.name)
    print(f"deleted {arguments.name}; its archives are still in S3")
