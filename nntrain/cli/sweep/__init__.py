"""A search for good settings.

One process proposes settings, judges and keeps the study; workers only train. The study holds
finished trials and nothing else, so that a kill at any moment leaves nothing to repair.
"""
