"""Reading and writing our own model files and NNTrainer's INI and `.bin` files."""

from nntrain.formats.atomic import check_writable, replacing
from nntrain.formats.contents import Contents, Progress
