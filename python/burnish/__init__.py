"""Burnish compresses language models. See `burnish.arrays` and `burnish.sparse`."""
