"""What follows from how a primitive's operands were made. Each lemma is listed in `registry`."""
