"""Measurements. Each is bounded in time and talks to loopback only."""
