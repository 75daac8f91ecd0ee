"""A worker's gRPC client of the engines: it resolves versions, balances, and waits for loads."""
