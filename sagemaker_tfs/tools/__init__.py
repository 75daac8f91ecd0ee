"""What runs on the user's machine, and never in the server."""
