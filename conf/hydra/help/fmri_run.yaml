app_name: fmri-run
header: ""
footer: ""
template: |-
  fmri-run: cross-validate a classifier of resting-state fMRI, beside baselines on the same folds.

  Usage: fmri-run [-m] [group=option ...] [key=value ...]

  Groups:
  $APP_CONFIG_GROUPS
  Examples:
    fmri-run                                    a simulated cohort; downloads nothing
    fmri-run model=gnn_lstm data=abide1
    fmri-run model=linear data=abide1 connectivity=tangent cv=site
    fmri-run action=inspect data=table data.path=participants.csv
    fmri-run model=linear data=table data.path=participants.csv confounds=[age,sex]
    fmri-run -m model=gnn_lstm data=abide1 train.lr=1e-3,3e-4 seed=0,1,2
    fmri-run model=gnn_lstm data=abide1 tune.train.lr=1e-3,3e-4
    fmri-run action=compare runs=outputs/abide1
    fmri-run action=predict run=outputs/abide1/<run> data=table data.path=new.csv
    fmri-run action=audit model=svm data=adhd200_nyu

  Add --dry-run to check a command and count its fits.
  Add --cfg job to a command to list its keys and their values. --hydra-help lists Hydra's flags.
