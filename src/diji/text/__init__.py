"""Text in and out: tokenizers, languages, sentences and files."""
