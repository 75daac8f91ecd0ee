"""Print an endpoint's logs from CloudWatch, for all its instances."""

import argparse
import logging
import os
import re
import sys

from sagemaker_tfs.tools.aws.plan import check_name

log = logging.getLogger(__name__)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME")
    add("-f", "--follow", action="store_true", help="go on printing new lines until Ctrl-C")
    add("--since", type=_age, default="10m", metavar="AGE", help="30s, 10m (the default), 2h or 7d")
    add("--region", help="default: your AWS configuration's")


def run(arguments: argparse.Namespace) -> None:
    check_name(arguments.name, "NAME")
    from sagemaker_tfs.tools.aws import log_events
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.session import open_session

    api, is_empty = Api(open_session(arguments.region)), True
    try:
        for event in log_events.read(api, arguments.name, arguments.since, arguments.follow):
            print(*log_events.lines(event), sep="\n", flush=True)
            is_empty = False
    except BrokenPipeError:  # A reader such as `head` has enough, and Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    if is_empty:
        log.info("%s logged nothing in that time; --since looks further back", arguments.name)


def _age(text: str) -> int:
    if not (parts := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise argparse.ArgumentTypeError(
            f"expected an age such as 30s, 10m, 2h or 7d, got {text!r}"
        )
    return int(parts[1]) * _SECONDS[parts[2]]
