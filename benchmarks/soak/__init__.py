"""make soak: rude clients, model churn and killed processes, with every answer checked."""
