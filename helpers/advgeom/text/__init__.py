"""Paper 1 on real transformers: the target, the proxy, and the charts that join them."""

from advgeom.text.charts import Chart, builtin_clouds, cloud_chart
from advgeom.text.encoders import Proxy, Target
from advgeom.text.meaning import Meaning
from advgeom.text.paraphrases import Paraphraser
from advgeom.text.soft_tokens import SoftTokens

__all__ = [
    "Chart",
    "Meaning",
    "Paraphraser",
    "Proxy",
    "SoftTokens",
    "Target",
    "builtin_clouds",
    "cloud_chart",
]
