"""Protocol adapters over a Backend, and the HTTP and gRPC plumbing under them."""
