"""The program that the `burnish` executable starts for the hub, datasets, tokenizers and images.

It knows nothing of compression, needs no torch, and is no public interface.
"""
