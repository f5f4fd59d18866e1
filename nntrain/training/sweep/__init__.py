"""A search for good settings.

One process proposes settings, prunes trials and keeps the study, and worker processes only train.
The study holds only finished trials, so that a kill at any moment leaves nothing to repair.
"""
