"""How much input is taken. Each limit is far above real use, and is checked before the work it would cost."""

MAX_SCANS = 100_000
MAX_REGIONS = 2_000
MAX_FRAMES = 20_000
MIN_FRAMES = 3
MAX_SERIES_BYTES = 1_000_000_000  # the largest series as text, at 25 bytes a value; also after unpacking
MAX_SHEET_BYTES = 200_000_000  # also after unpacking, for a workbook
MAX_SHEET_COLUMNS = 5_000
