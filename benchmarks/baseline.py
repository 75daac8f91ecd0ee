"""What AWS's container runs behind nginx when there is a script: `requests.post`, under gevent."""

import os

import falcon
import requests


class Forward:
    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        reply = requests.post(os.environ["REST_URI"], data=req.stream.read(), timeout=60)
        resp.status, resp.data = reply.status_code, reply.content


app = falcon.App()
app.add_route("/invocations", Forward())
