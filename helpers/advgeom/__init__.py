"""The package behind *The Geometry of Adversarial Examples*. Importing it does not load torch."""

import os

import lazy_loader

# OpenMP's idle threads spin by default, which makes torch several times slower beside any other
# busy process. The setting is read as torch loads, so it counts only if this is imported first.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# The names in __init__.pyi are imported on first use, so that the command starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
