"""Other systems' objects in, records of the model out."""
