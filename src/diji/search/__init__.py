"""One scheduler and one search, for every model and engine."""
