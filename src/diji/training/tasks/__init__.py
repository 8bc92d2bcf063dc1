"""What a model can be trained for. A task reads its data, makes examples and batches of them, and validates."""
