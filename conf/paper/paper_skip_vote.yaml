# The runs behind each table and figure. docs/papers.md explains the keys.
defaults:
  - reported: skip_vote
  - _self_

experiment: paper_skip_vote
title: Skip-Vote-Net
citation: The Skip-Vote-Net paper, Scientific Reports (2024). doi:10.1038/s41598-024-74282-y.
cited_as: Scientific Reports 2024, doi:10.1038/s41598-024-74282-y
percent: true
floor: true
note: >-
  The paper's text supports a split by scan and a split by segment, so its protocol has a row for each. Its subject
  level is our scan level. In baseline mode, only each person's first scan is scored. Figs. 1-4 are diagrams.

when:
  quick:
    data.sample: 18
    model.filters: 2
    features.segments.count: 3
    train.epochs: 1
    train.draws: 1
    cv.folds: 2
    cv.validation: 0.25

datasets:
  nyu: {label: ADHD-200 NYU, source: adhd200_nyu, substitute: the Athena series}

choices:
  unbalanced: {label: ADHD vs control, when: {adhd200_nyu: {data.task: adhd_vs_control}}}
  balanced:
    label: ADHD vs control, balanced
    set: {train.balance: down}
    when: {adhd200_nyu: {data.task: adhd_vs_control}}
    note: The strict protocol balances only the training people, and tests everybody.
  subtypes: {label: Inattentive vs combined, when: {adhd200_nyu: {data.task: inattentive_vs_combined}}}
  three_class:
    label: Three classes
    when: {adhd200_nyu: {data.task: three_class}, synthetic: {data.classes: 3}}

  augmented: {label: augmented}
  baseline: {label: baseline, first_scans: true}
  by_person: {label: by person, when: {published: {protocol.split: person}}}
  by_scan: {label: by scan, when: {published: {protocol.split: scan}}}
  by_segment: {label: by segment, when: {published: {protocol.split: segment}}}
  segments: {label: segments, level: segment}
  voted: {label: voted, level: scan}

  network: {label: Skip-Vote-Net}
  svm: {label: SVM, set: {model: svm}}
  static: {label: Static SVM, set: {model: svm, features.segments.count: null}}
  defaults:
    label: Our defaults
    set: {model: skip_vote}
    own_recipe: true
    note: Our defaults are model=skip_vote on the same people and folds.
  nobody: {label: "", set: {model: majority, features.segments.count: null}}

  five: {label: 5 segments, set: {features.segments.count: 5}}
  seven: {label: 7 segments, set: {features.segments.count: 7}}
  nine: {label: 9 segments, set: {features.segments.count: 9}}
  narrow: {label: 32-256 filters, set: {model.filters: 32}, when: {quick: {model.filters: 1}}}
  medium: {label: 64-512 filters, set: {model.filters: 64}, when: {quick: {model.filters: 2}}}
  wide: {label: 128-1024 filters, set: {model.filters: 128}, when: {quick: {model.filters: 4}}}
  no_detail: {label: No detail path, set: {model.detail: false}}
  no_skips: {label: No skip connections, set: {model.skips: false}}

tables:
  cohort:
    title: People and scans
    kind: cohort
    using: [nobody, three_class]
  settings:
    title: Settings
    kind: settings
    rows: [{Model: [network, defaults]}]
  table1:
    title: Table 1, the scans of each class in each test fold
    kind: folds
    using: [nobody, by_scan]
    rows: [{Task: &tasks [unbalanced, balanced, subtypes, three_class]}]
    level: scan
  table2:
    title: Table 2, the SVM on static connectivity
    using: [static]
    rows: [{Task: *tasks, Mode: &modes [augmented, baseline], Split: [by_scan]}]
    metrics: &accuracies [accuracy, balanced_accuracy]
    level: scan
  table3:
    title: Table 3, confusion of the SVM on static connectivity
    kind: confusion
    using: [static]
    rows: [{Task: *tasks, Split: [by_scan]}]
    level: scan
  table4: &tuning
    title: Table 4, the number of segments
    using: [unbalanced]
    rows:
      - {Model: [five, seven, nine], Split: &splits [by_scan, by_segment]}
      - {Model: [defaults]}
    metrics: *accuracies
    level: segment
  table5:
    <<: *tuning
    title: Table 5, widths and ablations
    rows:
      - {Model: [narrow, medium, wide, no_detail, no_skips], Split: *splits}
      - {Model: [defaults]}
    note: Under QUICK, the three widths start at 1, 2 and 4 filters.
  table6: &scores
    title: Table 6, accuracy per segment
    rows:
      - {Task: *tasks, Model: [svm, network], Mode: *modes, Split: *splits}
      - {Task: &whole [unbalanced, subtypes, three_class], Model: [defaults]}
    metrics: *accuracies
    level: segment
  table7: &confusion
    title: Table 7, confusion per segment
    kind: confusion
    rows:
      - {Task: *tasks, Model: [svm, network], Split: *splits}
      - {Task: *whole, Model: [defaults]}
    level: segment
  table8: {<<: *scores, title: "Table 8, accuracy after voting", level: scan}
  table9: {<<: *confusion, title: "Table 9, confusion after voting", level: scan}
  table10:
    title: Table 10, other methods on NYU
    using: [unbalanced]
    rows:
      - {Model: [network], Split: *splits}
      - {Model: [defaults]}
    level: scan
  splits:
    title: ADHD against controls, by the unit of the split
    using: [unbalanced]
    rows:
      - {Model: [network, svm], Scored: [segments, voted], Split: [by_segment, by_scan, by_person]}
      - {Model: [defaults], Scored: [voted]}
    figure: true
  sizes:
    title: Sizes and times
    kind: sizes
    using: [unbalanced]
    rows: [{Model: [network, svm, defaults]}]
    metrics: [accuracy, auc]
