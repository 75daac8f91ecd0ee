"""--on-demand: load a model when it is first called, and evict others to make room."""
