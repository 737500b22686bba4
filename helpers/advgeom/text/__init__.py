"""Paper 1 on real transformers: the target, the proxy, and the charts that join them."""

from advgeom.text.charts import Chart, builtin_clouds, cloud_chart
from advgeom.text.encoders import Proxy, Target
from advgeom.text.meaning import Meaning
from advgeom.text.paraphrases import Paraphraser
from advgeom.text.rewordings import Synonyms
from advgeom.text.soft_tokens import SoftTokens
from advgeom.text.substitutions import Substitutions, SwapChart

__all__ = [
    "Chart",
    "Meaning",
    "Paraphraser",
    "Proxy",
    "SoftTokens",
    "Substitutions",
    "SwapChart",
    "Synonyms",
    "Target",
    "builtin_clouds",
    "cloud_chart",
]
