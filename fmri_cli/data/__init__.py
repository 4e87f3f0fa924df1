"""Sources list scans; `loading` turns any listing into a checked `Cohort`."""
