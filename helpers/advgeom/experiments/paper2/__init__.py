"""Paper 2, section 6: the recipes that measure our tables, and the published ones.

A recipe has five stages, each of which takes what it needs and keeps its result in the store. The
data and the classifier come from ``stages``, the attacked images from ``attacks``, and the scores
from ``detectors``, under the folds of ``protocol``. ``recipes`` and ``zero_shot`` make the records,
and ``analysis`` and ``later`` compare those with the published numbers. The ablations are the rows
of ``variants``, built on ``readings``.
"""
