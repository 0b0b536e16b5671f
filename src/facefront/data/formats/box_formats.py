# ruff: noqa
from facefront.data.boxes import detect_box_format as detect_box_format

box_format = detect_box_format  # TEMP-ALIAS
