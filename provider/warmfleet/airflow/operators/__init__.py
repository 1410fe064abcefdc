"""The operators, by what they act on."""
