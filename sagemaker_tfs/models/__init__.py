"""Models on disk: discovery, archives and the config files that engines read."""
