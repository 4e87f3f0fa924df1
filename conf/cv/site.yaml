name: site
_target_: fmri_cli.evaluation.splits.LeaveSiteOut
