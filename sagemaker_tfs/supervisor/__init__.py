"""The first process: it owns the model table, and starts, watches and stops all others."""
