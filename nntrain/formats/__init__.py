"""Our own files and NNTrainer's, to and from a description with named arrays."""

from nntrain.formats.atomic import check_writable, replacing
from nntrain.formats.contents import Contents, Progress

__all__ = ["Contents", "Progress", "check_writable", "replacing"]
