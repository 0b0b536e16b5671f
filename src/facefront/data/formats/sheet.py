# ruff: noqa
from facefront.data.formats.tables import open_table as open_table

open_sheet = open_table  # TEMP-ALIAS
