"""`catalog show`: draws records as they are stored, and as the model gets them."""
