"""The `noun_prompts` mapper, with its nouns, entities and partners."""
