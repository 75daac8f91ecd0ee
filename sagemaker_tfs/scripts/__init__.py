"""Run a user's inference.py in a process of its own, and talk to it."""
