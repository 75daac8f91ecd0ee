"""How many requests succeed while 2,000 clients ignore their refusals. Needs wrk."""

import argparse
import resource
import time
from statistics import median

from benchmarks import load, report
from tests.support.servers import MODELS, Server

FEW, MANY = 32, 2000
BODY = b'{"instances": [[2]]}'
CLIENTS = {"Keep their connections": (), "Reconnect for each request": ("Connection: close",)}


def successes(server: Server, connections: int, seconds: int, headers: tuple[str, ...]) -> float:
    url = f"{server.url}/invocations"
    rate = load.http(url, BODY, "application/json", connections, seconds, headers).rate
    time.sleep(5)  # until the refused connections that the server still holds have gone
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4 * MANY, most_files), most_files))
    rows = []
    with Server(MODELS / "affine", SAGEMAKER_GUNICORN_WORKERS=1).ready() as server:
        for name, headers in CLIENTS.items():
            pairs = [
                [successes(server, count, arguments.seconds, headers) for count in (FEW, MANY)]
                for _ in range(arguments.rounds)
            ]
            few, many = (round(median(rates)) for rates in zip(*pairs, strict=True))
            rows.append((name, few, many, f"{many / few:.2f}"))
    header = ("The clients", f"Successes/s at {FEW} connections", f"At {MANY:,}", "Ratio")
    method = (
        f"{report.conditions()} One worker answers one JSON row. Each figure is the median of "
        f"{arguments.rounds} runs of {arguments.seconds} s, in which the two counts take turns."
    )
    report.publish("flood", method, report.table(header, rows))


if __name__ == "__main__":
    main()
