"""What an attack does to a query's neighbours, in the terms of the paper's theorems."""

import numpy as np
import pandas as pd
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.tables import Sets
from advgeom.theory.separation import gw_envelope, gw_gap
from advgeom.vision import embed
from advgeom.vision.cross_space.options import Pixels, Reading

K = Reading().n_local


def geometry(model: nn.Module, references: Images, embeddings: Floats, sets: Sets) -> pd.DataFrame:
    """A row for each attacked image, which compares it with its clean source.

    ``tau`` is Theorem 3's gap. ``ratio`` is the widest gap γ between either query's neighbours in
    Z, over the other's radius. The later version's hypothesis (17) asks that ``spacing``, from
    the clean query's Kth neighbour to the next, exceed twice the ``move`` in Z.
    """
    images = tables.stacked(sets)
    z = embed(model, images)
    readings = Readings(model, references, embeddings, unlabelled(images), z)
    wider = readings.neighbours(None, K + 1)
    radii = wider.radii[:, :K]
    in_Z = wider.indices[:, :K]
    P = readings.neighbours(Pixels(), K)
    envelopes = list(map(gw_envelope, radii, P.radii))
    gamma = np.diff(radii).max(axis=1)
    radius = radii[:, -1]

    table = tables.listed(sets, "attack").query("attack != 'clean'")
    attacked = table.index.to_numpy()
    clean = table.image.to_numpy()  # the clean images come first
    pairs = zip(clean, attacked, strict=True)
    ratio = np.maximum(gamma[attacked] / radius[clean], gamma[clean] / radius[attacked])
    table["tau"] = [gw_gap(envelopes[i], envelopes[j]) for i, j in pairs]
    table["ratio"] = tables.short(ratio)
    table["spacing"] = tables.short(wider.radii[clean, K] - radius[clean])
    table["move"] = tables.short(np.linalg.norm(z[attacked] - z[clean], axis=1))
    table["kept in Z"] = shared(in_Z[clean], in_Z[attacked])
    table["kept in P"] = shared(P.indices[clean], P.indices[attacked])
    return table.reset_index(drop=True)


def shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of two arrays of neighbours, how many they have in common."""
    return np.sum(first[:, :, None] == second[:, None, :], axis=(1, 2))
