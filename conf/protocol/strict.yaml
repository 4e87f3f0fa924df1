# Split by person; everything that learns sees training people only.
name: strict
