"""The program that the `burnish` executable starts for the hub, datasets, tokenizers and images.

It knows nothing of compression, does not need torch, and is not a public interface.
"""
