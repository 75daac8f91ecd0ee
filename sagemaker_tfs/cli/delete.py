"""Delete an endpoint, with the models and configs that deploy made for it."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--region", help="default: your AWS configuration's")


def run(arguments: argparse.Namespace) -> None:
    import boto3

    from sagemaker_tfs.aws.endpoints import Endpoints

    Endpoints(boto3.Session(region_name=arguments.region)).delete(arguments.name)
    print(f"deleted {arguments.name}; its archives are still in S3")
