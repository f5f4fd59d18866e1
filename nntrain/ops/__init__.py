"""Primitives beyond a value's operators, each with its shapes, calls and gradient.

Import them from their modules.
"""
