"""The access log, the metrics and the traces of requests."""
