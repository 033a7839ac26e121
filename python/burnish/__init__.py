"""Burnish compresses language models. This package holds its Hugging Face companion."""
