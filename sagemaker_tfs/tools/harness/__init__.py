"""What the commands and `testing` share: a private server, and a client for any server."""
