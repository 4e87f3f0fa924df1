name: abide2
_target_: fmri_cli.data.abide2.Abide2
release: 2        # 1 is ABIDE I from the same pipeline; [1, 2] pools them
atlas: null       # gordon, hcp, power or markov; null is gordon. For your own series, it names the regions
censor: 0.2       # drop frames that moved more than this, in mm; null keeps all
min_minutes: 2    # the least that censoring must leave
path: null        # a folder of your own series, or of DCAN files that you downloaded
pattern: null     # which files in it, such as '*_rois_aal.1D'
rows: auto        # what the rows of your own files are: auto, frames or regions
phenotypes: null  # your copy of the release's phenotype table
url: https://s3.amazonaws.com/fcp-indi
phenotypes_url: https://fcon_1000.projects.nitrc.org/indi/abide2/release/phenotypic_data/ABIDEII_Composite_Phenotypic.csv
atlas_url: null
