"""After the whole server has been paused, nothing healthy is taken for hung."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from tests.support.servers import Process, copy_model, eventually, free_port, is_running, write

SCRIPT = "def output_handler(response, context):\n    return response.content, 'application/json'"
GUNICORN = """
import sys
from gunicorn.app.base import BaseApplication
from sagemaker_tfs.frontend.arbiter import Arbiter

class Application(BaseApplication):
    def load_config(self):
        options = dict(bind=sys.argv[1], timeout=3, graceful_timeout=1, control_socket_disable=True)
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self):
        return print

Arbiter(Application()).run()
"""


def pause(server, seconds):
    """The watchers resume first, which is the worst order."""
    family = [psutil.Process(server.process.pid), *server.family()]
    for process in family:
        process.suspend()
    time.sleep(seconds)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.resume()
        time.sleep(0.1)


def test_engines_scripts_and_loads_outlast_a_pause(serve, tmp_path):
    write(copy_model("affine", tmp_path / "m") / "code/inference.py", SCRIPT)
    write(
        copy_model("affine", tmp_path / "slow") / "code/inference.py",
        f"import time\ntime.sleep(2)\n{SCRIPT}",
    )
    copy_model("affine", tmp_path / "plain")
    limits = {"TIMEOUT_SECONDS": 4, "FREEZE_SECONDS": 8, "WAIT_TIME_SECONDS": 8}
    variables = {f"SAGEMAKER_TFS_{name}": value for name, value in limits.items()}
    server = serve(tmp_path, SAGEMAKER_MULTI_MODEL="true", **variables)
    eventually(lambda: server.load("m", "m").ok)
    before = {*server.engines(), *server.scripts(), *server.workers()}
    with ThreadPoolExecutor() as pool:
        pool.submit(server.load, "slow", "slow")
        eventually(lambda: len(server.scripts()) == 2)
        pool.submit(server.load, "plain", "plain")
        time.sleep(0.2)
        pause(server, 14)
    assert server.predict([2], path="/models/m/invoke") == [4]
    eventually(lambda: len(server.get("/models").json()["models"]) == 3)
    assert before <= set(server.family()) and not server.metric("restarts_total")


def test_gunicorn_kills_a_worker_for_its_own_silence_but_not_for_a_pause():
    with Process([sys.executable, "-c", GUNICORN, f"127.0.0.1:{free_port()}"], {}) as gunicorn:
        gunicorn.wait_for(lambda: "Booting worker" in gunicorn.log)
        time.sleep(1)  # The worker writes its first heartbeat.
        (worker,) = gunicorn.family()
        pause(gunicorn, 5)
        time.sleep(1.5)
        assert gunicorn.family() == [worker] and "WORKER TIMEOUT" not in gunicorn.log
        worker.suspend()
        eventually(lambda: not is_running(worker))
        assert "WORKER TIMEOUT" in gunicorn.log
