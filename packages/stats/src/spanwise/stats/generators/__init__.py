"""Optional statistics. Each class is an accumulator for `StatsOptions.generators`."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.stats.generators._composites import SparseFeatures, WeightedFeatures
    from spanwise.stats.generators._correlations import Correlations
    from spanwise.stats.generators._images import ImageDomains
    from spanwise.stats.generators._lift import Lift
    from spanwise.stats.generators._mutual_information import MutualInformation
    from spanwise.stats.generators._text import TextDomains
    from spanwise.stats.generators._times import TimeDomains
    from spanwise.stats.generators._tokens import TokenStatistics
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "Correlations",
    "ImageDomains",
    "Lift",
    "MutualInformation",
    "SparseFeatures",
    "TextDomains",
    "TimeDomains",
    "TokenStatistics",
    "WeightedFeatures",
]
