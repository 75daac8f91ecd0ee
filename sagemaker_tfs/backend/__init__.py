"""The one interface that every protocol adapts, and its client for the engines."""
