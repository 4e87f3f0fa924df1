name: rest_mdd
_target_: fmri_cli.data.rest_mdd.RestMdd
path: null               # the unzipped release; null looks for it under data.root
phenotypes: null         # the workbook; null looks in and beside the release
atlas: dosenbach160      # or aal, cc200, ho112, ho_cortical, ho_subcortical, zalesky980, power264
strategy: noglobal       # or global: with global signal regression
task: mdd_vs_control     # or fedn_vs_control, recurrent_vs_control, fedn_vs_recurrent
subgroups: site_matched  # or pooled: the site rule counts all patients and controls, whatever the task
min_site: 10             # the fewest people of each class that a site needs
ages: null               # [18, 65] keeps these ages
max_motion: 0.2
displacement: Jenkinson  # or Power, VanDijk
atlas_url: null
