"""Raw text for a model that takes token ids: its requests, and its tokenizer."""
