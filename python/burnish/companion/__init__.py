"""The program that the `burnish` executable starts for the hub, tokenizers and chat templates.

It knows nothing of compression, needs no torch, and is no public interface.
"""
