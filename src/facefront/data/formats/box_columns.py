# ruff: noqa
from facefront.data.formats.box_csv import FILE_COLUMNS as FILE_COLUMNS
from facefront.data.formats.box_csv import find_box_columns as find_box_columns
from facefront.data.formats.box_csv import find_column as find_column

FILE_COLUMNS = FILE_COLUMNS  # TEMP-ALIAS
find_box_columns = find_box_columns  # TEMP-ALIAS
find_column = find_column  # TEMP-ALIAS
