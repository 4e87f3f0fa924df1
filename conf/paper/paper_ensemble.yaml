# The runs behind each table and figure. docs/papers.md explains the keys.
defaults:
  - reported: ensemble
  - _self_

experiment: paper_ensemble
title: GNN ensemble
citation: >-
  Venkatapathy et al. (2023). Ensemble graph neural network model for classification of major depressive disorder using
  whole-brain functional connectivity. Frontiers in Psychiatry 14:1125339. doi:10.3389/fpsyt.2023.1125339.
cited_as: Venkatapathy et al. 2023, doi:10.3389/fpsyt.2023.1125339
percent: true
note: >-
  MDD is major depression, HC healthy controls, FEDN a first episode never medicated, and REC recurrent. The paper does
  not say whether it balanced the classes before or after the split. Our reading of its protocol does so before, and
  scores every copy; the strict one balances the training people only. Figs. 1-4 are diagrams.

when:
  quick: {data.sample: 40, model.hidden: 8, model.layers: 1, model.heads: 2, train.epochs: 1, cv.folds: 2}

datasets:
  rest_mdd: {label: REST-meta-MDD, source: rest_mdd}

choices:
  mdd: {label: MDD vs HC, when: {rest_mdd: {data.task: mdd_vs_control}}}
  fedn: {label: FEDN vs HC, when: {rest_mdd: {data.task: fedn_vs_control}}}
  recurrent: {label: REC vs HC, when: {rest_mdd: {data.task: recurrent_vs_control}}}
  subtypes: {label: FEDN vs REC, when: {rest_mdd: {data.task: fedn_vs_recurrent}}}
  pooled: {label: pooled, when: {rest_mdd: {data.subgroups: pooled}}}
  matched: {label: site-matched, when: {rest_mdd: {data.subgroups: site_matched}}}
  aal: {label: AAL, when: {rest_mdd: {data.atlas: aal}}}
  craddock: {label: Craddock, when: {rest_mdd: {data.atlas: cc200}}}

  up: {label: upsampled, set: {train.balance: up}}
  down: {label: downsampled, set: {train.balance: down}}

  ensemble: {label: Ensemble}
  gcn: {label: GCN, set: {model: gcn}}
  gat: {label: GAT, set: {model: gat}}
  sage: {label: GraphSAGE, set: {model: sage}}
  defaults:
    label: Our defaults
    set: {model: gnn_ensemble}
    own_recipe: true
    note: Our defaults are model=gnn_ensemble on the same people and folds.
  nobody: {label: "", set: {model: majority, train.balance: none}}

tables:
  cohort:
    title: The people of each task
    kind: cohort
    using: [nobody]
    rows:
      - {Task: [mdd]}
      - {Task: [fedn, recurrent, subtypes], Sites: [pooled, matched]}
  settings:
    title: Settings
    kind: settings
    rows: [{Model: [ensemble, defaults]}]
  fig5: &task
    title: Fig. 5, MDD vs HC over the folds
    using: [mdd]
    rows:
      - {Model: [ensemble], Sampling: [up, down]}
      - {Model: [defaults]}
    metrics: [accuracy, sensitivity, specificity, auc]
    level: scan
    figure: true
  table1: {<<: *task, title: "Table 1, FEDN vs HC", using: [fedn], figure: false}
  table2: {<<: *task, title: "Table 2, REC vs HC", using: [recurrent], figure: false}
  table3: {<<: *task, title: "Table 3, FEDN vs REC", using: [subtypes], figure: false}
  table4:
    title: Table 4, the single branches
    rows:
      - {Task: &tasks [mdd, fedn, recurrent, subtypes], Sampling: [up, down], Model: [gcn, gat, sage]}
      - {Task: *tasks, Model: [defaults]}
    metrics: [accuracy, sensitivity, specificity, auc]
    level: scan
  fig6:
    title: Fig. 6, the branches against the ensemble
    rows: [{Task: *tasks, Sampling: [up, down], Model: [gcn, gat, sage, ensemble]}]
    level: scan
    figure: true
    panels: Sampling
  supplement2: &atlas
    title: Supplementary Table 2, the AAL atlas
    using: [aal]
    rows:
      - {Task: *tasks, Model: [ensemble], Sampling: [up, down]}
      - {Task: *tasks, Model: [defaults]}
    metrics: [accuracy, sensitivity, specificity, auc]
    level: scan
  supplement4: {<<: *atlas, title: "Supplementary Table 4, the Craddock atlas", using: [craddock]}
  supplement:
    title: The other supplementary tables
    kind: text
    note: "Not available: our copy of the paper does not say what they hold."
  site_matched:
    <<: *atlas
    title: The subgroups at sites that have both classes
    using: [matched]
    rows:
      - {Task: &subgroups [fedn, recurrent, subtypes], Model: [ensemble], Sampling: [up, down]}
      - {Task: *subgroups, Model: [defaults]}
    note: These are the subgroups that the paper's Methods describe. Tables 1-3 take those of its Results.
  sizes:
    title: Sizes and times
    kind: sizes
    using: [mdd]
    rows: [{Model: [ensemble, gcn, gat, sage, defaults]}]
    metrics: [accuracy, auc]
