"""Expands an INI file's blocks, references and conditions into plain sections."""

from nntrain.formats.blocks.expansion import expand
from nntrain.formats.blocks.templates import Document
