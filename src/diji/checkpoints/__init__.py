"""Reading models from the Hugging Face hub or a folder. No code in a checkpoint is ever run."""
