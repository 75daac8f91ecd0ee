"""Channels to our own processes. This imports only grpcio, since scripts' processes use it too."""

import grpc

UNLIMITED_MESSAGES = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
_LOCAL = [
    *UNLIMITED_MESSAGES,
    ("grpc.enable_http_proxy", 0),
    # A new channel must not inherit the back-off of an earlier one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
]
# The metadata with which a script's channel names the model version of the script's request.
REQUEST_URI_KEY = "sagemaker-tfs-request-uri"


def local_channel(target: str, *options: tuple[str, int]) -> grpc.Channel:
    return grpc.insecure_channel(target, [*_LOCAL, *options])
