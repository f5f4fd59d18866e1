"""Checkpoints of `transformers`, `sentence-transformers` and `timm`.

An INI file in `architectures` describes the layers, and a checkpoint is only weights for them.
"""
