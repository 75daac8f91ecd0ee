"""Turn boto3's errors into a last line that a person can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

from sagemaker_tfs.errors import SetupError

AWS_ERRORS = (Boto3Error, BotoCoreError, ClientError)


@contextmanager
def doing(what: str) -> Iterator[None]:
    try:
        yield
    except NoRegionError:
        raise SetupError(f"cannot {what}: no region; set AWS_DEFAULT_REGION or --region") from None
    except AWS_ERRORS as error:
        raise SetupError(f"cannot {what}: {error}") from None


def open_session(region: str | None) -> boto3.Session:
    with doing("read your AWS configuration"):
        return boto3.Session(region_name=region)


def role_arn(session: boto3.Session, role: str) -> str:
    if role.startswith("arn:"):
        return role
    return str(session.client("iam").get_role(RoleName=role)["Role"]["Arn"])


def is_denied(error: ClientError) -> bool:
    return error.response.get("Error", {}).get("Code", "").startswith("AccessDenied")


def is_missing(error: ClientError) -> bool:
    # SageMaker reports an unknown name as a validation error.
    details = error.response.get("Error", {})
    return details.get("Code") in ("404", "NoSuchKey", "ObjectNotFoundException") or (
        "Could not find" in details.get("Message", "")
    )
