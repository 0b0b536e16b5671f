# ruff: noqa
from facefront.vision.windows import (
    AugmentationRanges,
    sample_jitter_transforms as sample_jitter_transforms,
)

Jitter = AugmentationRanges  # TEMP-ALIAS
sample_jitter_transforms = sample_jitter_transforms  # TEMP-ALIAS
