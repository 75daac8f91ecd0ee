"""What every protocol shares: the request context, the Backend, and the steps to an answer."""
