"""The modules of `adapters`, loaded a second time, for the package `pytorch_lightning`."""

import os

__path__ = [os.path.join(os.path.dirname(__path__[0]), "adapters")]
