# The options are written out, because Hydra's own list has the internal folders too. A test keeps them current.
app_name: fmri-run
header: ""
footer: ""
template: |-
  fmri-run: cross-validate a classifier of resting-state fMRI, beside baselines on the same folds.

  Usage: fmri-run [-m] [group=option ...] [key=value ...]

  Examples:
    fmri-run                                    a simulated cohort; downloads nothing
    fmri-run model=multiview data=abide1        the model that we recommend
    fmri-run model=linear data=abide1 connectivity=tangent cv=site
    fmri-run action=inspect data=table data.path=participants.csv
    fmri-run model=linear data=table data.path=participants.csv 'confounds=[age,sex]'
    fmri-run -m model=gnn_lstm data=abide1 train.lr=1e-3,3e-4 seed=0,1,2
    fmri-run model=gnn_lstm data=abide1 tune.train.lr=1e-3,3e-4
    fmri-run action=compare runs=outputs/abide1
    fmri-run action=predict run=outputs/abide1/<run> data=table data.path=new.csv
    fmri-run action=audit model=svm data=adhd200_nyu

  Groups (by default, action=evaluate data=synthetic model=gnn_lstm cv=kfold protocol=strict):
    action: audit, compare, evaluate, explain, fetch, inspect, permute, predict, reproduce
    data: abide1, abide2, adhd200_nyu, bids, rest_mdd, synthetic, table
    model: bnt, brainnetcnn, demographics, gat, gcn, gnn_ensemble, gnn_lstm, linear, lstm, majority, mean_mlp, multiview, sage, skip_vote, svm, volume_ecc
    connectivity: covariance, ledoit_wolf, log, partial, pearson, tangent
    harmonize: combat, none
    cv: external, holdout, kfold, site
    protocol: published, strict
    experiment: paper_ensemble, paper_gnn_lstm, paper_skip_vote, paper_volume

  Common keys: cv.folds, train.epochs, data.atlas, data.root, baselines, seed, device, out

  Flags:
    -m          a run for each combination of comma-separated values, ranked at the end
    --dry-run   check the command against its data, and count its fits
    --cfg job   list all the command's keys and their values
    -cd FOLDER  also use the models and configs in a folder of yours
    --hydra-help lists the others.
