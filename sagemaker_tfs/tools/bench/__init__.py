"""Load a server with one request, and find the settings that suit it."""
