"""The yardsticks, for gunicorn's stock gevent worker.

/invocations does what AWS's container does when a script is present: `requests.post`, on a new
connection for each request. /empty does nothing.
"""

import os

import falcon
import requests


class Forward:
    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        reply = requests.post(os.environ["REST_URI"], data=req.stream.read(), timeout=60)
        resp.status, resp.data = reply.status_code, reply.content


class Empty:
    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        resp.data = b"{}"


app = falcon.App()
app.add_route("/invocations", Forward())
app.add_route("/empty", Empty())
