"""Model inputs: per-scan features (`inputs`) and transforms fitted on training people (`fitted`)."""
