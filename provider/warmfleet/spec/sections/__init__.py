"""The meaning of a spec: from each section of its tree to a model, and from the model back to a tree."""
