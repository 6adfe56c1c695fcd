"""Object detection for fastai. `from detkit.all import *` brings the names that most work needs."""

import warnings

__version__ = "0.5.0"

# Importing fastai raises this, and there is nothing that a user can do about it.
warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated", FutureWarning)
# And the Hugging Face client raises this in a notebook without ipywidgets.
warnings.filterwarnings("ignore", "IProgress not found")
