# ruff: noqa
from facefront.media.images import Edit as Edit
from facefront.media.images import Plane as Plane

Edit = Edit  # TEMP-ALIAS
Plane = Plane  # TEMP-ALIAS
