"""Formats, as pure functions between bytes and named arrays, guided by a signature."""
