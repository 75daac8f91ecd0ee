"""The one path from a request to an engine and back. Start at `tfs_uri` and `path`."""
