# What the Skip-Vote-Net paper reports, in percent, by the name of our table. docs/papers.md explains the keys.
# Our copy has its prose and none of its tables' bodies.
cohort:
  source: Methods
  rows:
    class=inattentive: ["42", "75"]
    class=combined: ["66", "91"]
    class=control: ["68", "99"]
table1:
  source: Table 1
table2:
  source: Table 2, from the prose
  says: >-
    In baseline mode the balanced task falls by 4 points, the three-class task by 5, and the others by less.
    Its Discussion also quotes 72 for the SVM.
  rows:
    unbalanced augmented: [68 (SD 4)]
    balanced augmented: ["63"]
    subtypes augmented: ["55.15"]
    three_class augmented: ["43.4"]
table3:
  source: Table 3, from the prose
  says: Errors lean from control to ADHD, and from combined to inattentive.
table4:
  source: Table 4, from the prose
  says: Accuracy is about 4 points lower with 5 or 9 segments.
  rows:
    seven: [85.87 (Table 5)]
table5:
  source: Table 5, from the prose
  says: >-
    The narrower network is up to 5 points lower, and the wider one 2. Without the detail path it is 3 points lower
    (3.6 in the Discussion), and without skip connections 8 (8.1).
  rows:
    medium: ["85.87"]
table6:
  source: Table 6, from the prose
  says: >-
    The network gains 30 points over the SVM with two classes, and 39 with three, from which we derive 46.6.
    In baseline mode the SVM loses at most 4.8 points (three classes), and the network under 1.6 (the subtypes).
  rows:
    unbalanced augmented svm: ["68.46"]
    unbalanced augmented network: [85.87 (Table 5)]
    three_class augmented svm: [46.6 (derived)]
    three_class augmented network: ["85.55"]
table7:
  source: Table 7
table8:
  source: Table 8, from the prose and the abstract
  says: >-
    The SVM gains up to 10 points over static connectivity. In baseline mode it loses nearly 10 (three classes),
    and the network at most 1.7.
  rows:
    unbalanced augmented network: [97.73 (SD 2.2)]
    balanced augmented network: [97 (SD 1.87)]
    subtypes augmented network: [99.39 (SD 1.21)]
    three_class augmented network: [98.86 (SD 1.03)]
    three_class augmented svm: ["53.21"]
table9:
  source: Table 9, from the prose
  rows:
    balanced network adhd>control: ["4"]
    balanced svm adhd>control: [33 (approximate)]
table10:
  source: Table 10, from the prose
  says: Most of these studies hold out 41 of 257 people, and use 90 AAL regions. Our copy lacks the single rows.
  rows:
    network: [97.73 (SD 2.2)]
  others:
    Static methods on NYU: [73 (their mean)]
    Dynamic methods on NYU: [73-76]
splits:
  source: Tables 5, 6 and 8, from the prose and the abstract
  rows:
    network segments by_scan: ["85.87"]
    network segments by_segment: ["85.87"]
    network voted by_scan: [97.73 (SD 2.2)]
    network voted by_segment: [97.73 (SD 2.2)]
    svm segments by_scan: ["68.46"]
    svm segments by_segment: ["68.46"]
