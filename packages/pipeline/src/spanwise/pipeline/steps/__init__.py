"""The steps that the pipelines in `conf/pipeline/` are made of."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.pipeline._checks import Checks
    from spanwise.pipeline.steps._audit import Audit, PlanAudit
    from spanwise.pipeline.steps._cache import ManageCache
    from spanwise.pipeline.steps._convert import Convert
    from spanwise.pipeline.steps._dataset import PlanLayout, WriteDataset
    from spanwise.pipeline.steps._deduplicate import Deduplicate
    from spanwise.pipeline.steps._inspect import Inspect
    from spanwise.pipeline.steps._profile import Profile, stats_options
    from spanwise.pipeline.steps._recipe_transform import AutoTransform, RecipeTransform
    from spanwise.pipeline.steps._report import WriteReport
    from spanwise.pipeline.steps._save_statistics import SaveStatistics
    from spanwise.pipeline.steps._score import Score
    from spanwise.pipeline.steps._split import Split
    from spanwise.pipeline.steps._transform import FunctionTransform
    from spanwise.pipeline.steps._validate import Quarantine, Validate
    from spanwise.pipeline.steps._versions import ListVersions
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "Audit",
    "AutoTransform",
    "Checks",
    "Convert",
    "Deduplicate",
    "FunctionTransform",
    "Inspect",
    "ListVersions",
    "ManageCache",
    "PlanAudit",
    "PlanLayout",
    "Profile",
    "Quarantine",
    "RecipeTransform",
    "SaveStatistics",
    "Score",
    "Split",
    "Validate",
    "WriteDataset",
    "WriteReport",
    "stats_options",
]
