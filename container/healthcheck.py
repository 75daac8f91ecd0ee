"""Exit with 0 if /ping passes. The images have no curl."""

import http.client
import os
import sys

connection = http.client.HTTPConnection(
    "127.0.0.1", int(os.environ.get("SAGEMAKER_BIND_TO_PORT") or 8080), timeout=2
)
connection.request("GET", "/ping")
sys.exit(connection.getresponse().status != 200)
