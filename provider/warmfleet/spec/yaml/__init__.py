"""The syntax of a spec: from a file or a dict to a tree whose values know their lines."""
