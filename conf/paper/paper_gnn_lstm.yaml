# The runs behind each table and figure. docs/papers.md explains the keys.
defaults:
  - reported: gnn_lstm
  - _self_

experiment: paper_gnn_lstm
title: GNN-LSTM
citation: >-
  Tang, Chen, Hu, Hu, Zhang and Xiao (2025). Diagnosis of Autism Spectrum Disorder (ASD) by Dynamic Functional
  Connectivity Using GNN-LSTM. Sensors 25(1):156. doi:10.3390/s25010156.
cited_as: Tang et al. 2025, doi:10.3390/s25010156
note: >-
  The paper names no atlas and no head count. For ABIDE I we take AAL and the scans of 176 frames. For ABIDE II we take
  scans of any length, and spread over each as many windows as 176 frames would have. Figs. 1-3 are diagrams.

when:
  # Of ABIDE I's people, about a quarter have 176 frames.
  quick: {data.sample: 120, model.hidden: 8, train.epochs: 1}

datasets:
  abide1: {label: ABIDE I, source: abide1}
  abide2: {label: ABIDE II, source: abide2, substitute: the DCAN release, unless: data.path}

choices:
  full: {label: "GNN-LSTM (skip, pool)"}
  pool: {label: GNN-LSTM (pool), set: {model.skip: 1}}
  skip: {label: GNN-LSTM (skip), set: {model.pool: none}}
  plain: {label: GNN-LSTM, set: {model.skip: 1, model.pool: none}}
  gcn: {label: GCN, set: {model: gcn}}
  lstm: {label: LSTM, set: {model: lstm}}
  defaults:
    label: Our defaults
    set: {model: gnn_lstm}
    own_recipe: true
    note: Our defaults are model=gnn_lstm on the same people and split. They were chosen on ABIDE I.
  nobody: {label: "", set: {model: majority}}

  diff: {label: DiffPool, set: {model.pool: diff}}
  sag: {label: SAGPool, set: {model.pool: sag}}
  attention: {label: AttPool, set: {model.pool: attention}}
  dg: {label: DG-Pool, set: {model.pool: dg}}

  p1: {label: P = 1, set: {model.skip: 1}}
  p2: {label: P = 2, set: {model.skip: 2}}
  p3: {label: P = 3, set: {model.skip: 3}}
  p4: {label: P = 4, set: {model.skip: 4}}

  window40: {label: 40 frames, set: {features.windows.length: 40}}
  window50: {label: 50 frames, set: {features.windows.length: 50}}
  window60: {label: 60 frames, set: {features.windows.length: 60}}
  # A step needs scans of one length. Elsewhere the count stands for it.
  step10: {label: step 10, set: {features.windows.count: 14}, when: {abide1: {features.windows.step: 10}}}
  step20: {label: step 20, set: {features.windows.count: 7}, when: {abide1: {features.windows.step: 20}}}
  step30: {label: step 30, set: {features.windows.count: 5}, when: {abide1: {features.windows.step: 30}}}

tables:
  table1_2:
    title: Tables 1-2, hardware and settings
    kind: settings
    rows: [{Model: [full, defaults]}]
  cohort: &cohort
    title: The people of ABIDE I
    kind: cohort
    using: [nobody]
  table3: &literature
    title: Table 3, other methods on ABIDE I
    rows: [{Model: [full, defaults]}]
    metrics: [accuracy, sensitivity]
    note: The other methods have cohorts and protocols of their own. NA is the paper's word.
  table5: &ablation
    title: Table 5, ablation on ABIDE I
    rows: [{Model: [gcn, lstm, plain, skip, pool, full, defaults]}]
    metrics: [accuracy, sensitivity, precision, f1]
  fig4: &roc
    <<: *ablation
    title: Fig. 4, ROC curves on ABIDE I
    kind: roc
    metrics: [auc]
  fig5: &pools
    title: Fig. 5, pooling on ABIDE I
    rows: [{Model: [diff, sag, attention, dg, defaults]}]
    metrics: [accuracy, auc]
    figure: true
  fig6:
    title: Fig. 6, connectivity by group
    kind: analysis
    using: [full]
    function: fmri_cli.actions.analyses.group_chords
  fig7_11:
    title: Figs. 7-11, states, paths and transitions
    kind: analysis
    using: [full]
    function: fmri_cli.actions.analyses.recurrent_states
    note: The states are those of the strict run's held-out people.
  fig12: &skips
    <<: *pools
    title: Fig. 12, skip length on ABIDE I
    rows: [{Model: [p1, p2, p3, p4, defaults]}]
  fig13: &windows
    title: Fig. 13, window and step on ABIDE I
    rows:
      - {Window: [window40, window50, window60], Step: [step10, step20, step30]}
      - {Window: [defaults]}
    figure: true
    note: On other data than ABIDE I, steps 10, 20 and 30 stand for 14, 7 and 5 windows, spread over each scan.
  sizes: &sizes
    title: Sizes and times on ABIDE I
    kind: sizes
    rows: [{Model: [full, defaults]}]
    metrics: [accuracy, auc]

  cohort_abide2: {<<: *cohort, data: abide2, title: The people of ABIDE II}
  table4: {<<: *literature, data: abide2, title: "Table 4, other methods on ABIDE II"}
  table6: {<<: *ablation, data: abide2, title: "Table 6, ablation on ABIDE II"}
  fig4_abide2: {<<: *roc, data: abide2, title: "Fig. 4, ROC curves on ABIDE II"}
  fig5_abide2: {<<: *pools, data: abide2, title: "Fig. 5, pooling on ABIDE II"}
  fig12_abide2: {<<: *skips, data: abide2, title: "Fig. 12, skip length on ABIDE II"}
  fig13_abide2: {<<: *windows, data: abide2, title: "Fig. 13, window and step on ABIDE II"}
  sizes_abide2: {<<: *sizes, data: abide2, title: Sizes and times on ABIDE II}
