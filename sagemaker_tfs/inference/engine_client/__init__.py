"""A worker's Backend: relay, gRPC, balancing and batching towards the engines."""
