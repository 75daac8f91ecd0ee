"""The Falcon app under gunicorn: admission, telemetry, and a folder for each protocol."""
