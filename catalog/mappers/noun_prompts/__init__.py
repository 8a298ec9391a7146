"""The `noun_prompts` mapper, and its helpers for tagging nouns and pairing records by entity."""
