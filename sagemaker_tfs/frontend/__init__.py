"""What runs in gunicorn: the Falcon app, the gRPC port, admission and telemetry."""
