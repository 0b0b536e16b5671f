# ruff: noqa
from facefront.media.images import Orientation as Orientation

Orientation = Orientation  # TEMP-ALIAS
