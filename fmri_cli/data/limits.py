"""How much input is taken. Each limit is far above real use, and is checked before the work it would cost."""

MAX_SCANS = 100_000
MAX_FOLDERS = 1_000_000
MAX_REGIONS = 2_000
MAX_FRAMES = 20_000
MIN_FRAMES = 3
MAX_SERIES_BYTES = 1_000_000_000  # the largest series as text, at 25 bytes a value; also after unpacking
MAX_VOXELS = 100_000_000  # in one frame; a head at 1 mm has under 10 million
MAX_ATLAS_VALUES = 1_000_000_000
MAX_SIDECAR_BYTES = 200_000_000  # JSON, confounds and motion
MAX_SHEET_BYTES = 200_000_000  # also after unpacking, for a workbook
MAX_SHEET_COLUMNS = 5_000
MAX_SHEET_CELLS = 50_000_000  # blank ones too
