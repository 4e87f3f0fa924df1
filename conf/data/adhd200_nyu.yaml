name: adhd200_nyu
_target_: fmri_cli.data.adhd200.Adhd200
path: null             # the archive or its unpacked folder; null looks for either under data.root
atlas: aal             # aal, cc200 or cc400; each is an archive of its own
sites: NYU             # a list of the archive's folders, or all
task: adhd_vs_control  # or inattentive_vs_combined, three_class
qc: true               # keep only the runs that passed the release's quality check
hyperactive: false     # count the hyperactive subtype as ADHD
filtered: true         # the band-passed series
scans: null            # a file of scan ids to keep
atlas_url: null
