"""The one place where results are kept: cached models, finished tasks and checkpoints."""

from advgeom.store.files import atomically, cache_folder
from advgeom.store.keys import digest, fingerprint, model_fingerprint
from advgeom.store.results import Store, StoredFunction

__all__ = [
    "Store",
    "StoredFunction",
    "atomically",
    "cache_folder",
    "digest",
    "fingerprint",
    "model_fingerprint",
]
