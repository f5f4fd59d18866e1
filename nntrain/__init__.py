"""Train neural networks on CPUs from an INI file."""
