"""From the files that a user has to token ids on disk: `survey` checks the pairs, and `tokens` stores them."""
