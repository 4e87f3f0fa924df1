# The runs behind each table and figure. docs/papers.md explains the keys.
defaults:
  - reported: volume
  - _self_

experiment: paper_volume
title: Volume model
citation: >-
  Moon and Cho (2024). Exploring Implicit Biological Heterogeneity in ASD Diagnosis Using a Multi-Head Attention Graph
  Neural Network. Journal of Integrative Neuroscience 23(7):135. doi:10.31083/j.jin2307135.
cited_as: Moon and Cho 2024, doi:10.31083/j.jin2307135
percent: true
note: Our copy of the paper is a fragment with no table, layer size or absolute accuracy.
caveat: Ours is a model of the kind that the paper describes, and no numerical match is claimed.

when:
  quick:
    data.sample: 16
    features.volumes.size: 8
    model.channels: [4, 4]
    model.width: 16
    model.hidden: 8
    model.graph_widths: [8]
    model.dense: 8
    model.pretrain_epochs: 1
    train.draws: 1
    train.epochs: 1
    cv.folds: 2
    cv.validation: 0.25

datasets:
  abide1: {label: ABIDE I, source: abide1}
  abide2:
    label: ABIDE II
    source: table
    bring: >-
      ABIDE II has no public preprocessed images. List your own in a sheet, as docs/own-data.md describes, and add
      +data.path=<the sheet>.

choices:
  proposed: {label: Volume model}
  covariance_gcn:
    label: Covariance FC with GCN (stand-in)
    set: {model: gcn, connectivity: covariance}
    note: &stand_ins >-
      Our copy does not describe the compared methods. The stand-ins are made of our own parts: a GCN on the atlas's
      covariance, the first stage without attention, and that with a plain GCN after it.
  cnn_lstm: {label: 3D-CNN-LSTM (stand-in), set: {model.heads: 0, model.graph: none}, note: *stand_ins}
  cnn_lstm_gcn: {label: CNN-LSTM-GCN (stand-in), set: {model.heads: 0, model.graph: gcn}, note: *stand_ins}
  plain_gcn: {label: With a plain GCN, set: {model.graph: gcn}}
  first_stage: {label: The first stage alone, set: {model.graph: none}}
  atlas:
    label: Atlas mode
    set: {model.mode: atlas}
    note: This is model.mode=atlas, whose regions are an atlas's. Learned channels have no place in the brain.
  defaults:
    label: Our defaults
    set: {model: volume_ecc}
    own_recipe: true
    note: Our defaults are model=volume_ecc on the same people and folds.
  nobody: {label: "", set: {model: majority}}

tables:
  table1:
    title: Table 1
    kind: text
    note: "Not available: our copy of the paper does not say what it holds. Fig. 1 is a diagram."
  table2: &sites
    title: Table 2, the sites of ABIDE I
    kind: sites
    using: [nobody]
  table3_4:
    title: Tables 3-4, settings
    kind: settings
    rows: [{Model: [proposed, defaults]}]
  table5: &methods
    title: Table 5 and Fig. 2, other methods on ABIDE I
    rows: [{Model: [covariance_gcn, cnn_lstm, cnn_lstm_gcn, proposed, defaults]}]
    metrics: [accuracy, auc]
    figure: true
  table6: &tests
    title: Table 6, Wilcoxon tests on ABIDE I
    kind: tests
    against: proposed
    rows: [{Model: [covariance_gcn, cnn_lstm, cnn_lstm_gcn, defaults]}]
    note: >-
      The gain is the volume model's over the row's. Our p is a two-sided Wilcoxon signed-rank test over the folds,
      which cannot go below 0.002 with ten, and our FDR is Benjamini-Hochberg over the rows that we run.
  fig3: &roc
    title: Fig. 3, ROC curves on ABIDE I
    kind: roc
    rows: [{Model: [covariance_gcn, cnn_lstm, cnn_lstm_gcn, plain_gcn, proposed, defaults]}]
    metrics: [auc]
  fig4:
    title: Fig. 4, attention maps
    kind: analysis
    using: [atlas]
    function: fmri_cli.actions.analyses.attention_maps
  fig5:
    title: Fig. 5, learned connectivity
    kind: analysis
    using: [proposed]
    function: fmri_cli.actions.analyses.learned_connectivity
  fig6:
    title: Fig. 6, connectomes on the brain
    kind: analysis
    using: [atlas]
    function: fmri_cli.actions.analyses.connectomes
  ecc:
    title: Edge-conditioned against plain convolution on ABIDE I
    rows: [{Model: [first_stage, plain_gcn, proposed, defaults]}]
    metrics: [accuracy, auc]
  sizes:
    title: Sizes and times on ABIDE I
    kind: sizes
    rows: [{Model: [proposed, covariance_gcn, defaults]}]
    metrics: [accuracy, auc]

  table2_abide2: {<<: *sites, data: abide2, title: "Table 2, the sites of ABIDE II"}
  table5_abide2: {<<: *methods, data: abide2, title: "Table 5 and Fig. 2, other methods on ABIDE II"}
  table6_abide2: {<<: *tests, data: abide2, title: "Table 6, Wilcoxon tests on ABIDE II"}
  fig3_abide2: {<<: *roc, data: abide2, title: "Fig. 3, ROC curves on ABIDE II"}
