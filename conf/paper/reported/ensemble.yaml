# What Venkatapathy et al. (2023) report, in percent, by the name of our table. docs/papers.md explains the keys.
cohort:
  source: Methods and Results
  says: Its Results give the pooled sizes, which we take to go with all 765 controls. Its Methods give the others.
  rows:
    mdd class=depression: ["821"]
    mdd class=control: ["765"]
    fedn pooled class=first_episode: ["243"]
    fedn pooled class=control: [765 (assumed)]
    fedn matched class=first_episode: ["227"]
    fedn matched class=control: ["388"]
    recurrent pooled class=recurrent: ["203"]
    recurrent pooled class=control: [765 (assumed)]
    recurrent matched class=recurrent: ["189"]
    recurrent matched class=control: ["423"]
    subtypes pooled class=first_episode: ["243"]
    subtypes pooled class=recurrent: ["203"]
    subtypes matched class=first_episode: ["117"]
    subtypes matched class=recurrent: ["72"]
fig5:
  source: Fig. 5, from the prose
  says: Elsewhere it gives the upsampled accuracy as 71.8, and the downsampled one as 70.4 and 70.14.
  rows:
    ensemble up: ["71.18", "68.23", "74.96", "76.53"]
    ensemble down: ["70.24", "72.88", "67.27", "71.27"]
table1:
  source: Table 1, from the prose
  rows:
    ensemble up: ["88.93", "85.79", "89", "85.75"]
    ensemble down: ["64.17", "61.36", "60.31", "62.25"]
table2:
  source: Table 2, from the prose
  rows:
    ensemble up: ["91.6", "87.20", "93.15", "88.24"]
    ensemble down: ["68.78", "66.92", "60.96", "67.11"]
table3:
  source: Table 3, from the prose
  rows:
    ensemble up: ["77.78", "81.91", "72.81", "75.19"]
    ensemble down: ["71.96", "71.56", "71.52", "71.77"]
table4:
  source: Table 4, from the prose
  rows:
    mdd up gcn: ["64.72"]
    mdd up gat: ["66.24"]
    mdd up sage: ["64.47"]
    subtypes up gcn: ["73.58"]
    subtypes up gat: ["71.67"]
    subtypes up sage: ["72.78"]
fig6:
  source: Fig. 6, with the values of Fig. 5 and Tables 1-4
  rows:
    mdd up gcn: ["64.72"]
    mdd up gat: ["66.24"]
    mdd up sage: ["64.47"]
    mdd up ensemble: ["71.18"]
    mdd down ensemble: ["70.24"]
    fedn up ensemble: ["88.93"]
    fedn down ensemble: ["64.17"]
    recurrent up ensemble: ["91.6"]
    recurrent down ensemble: ["68.78"]
    subtypes up gcn: ["73.58"]
    subtypes up gat: ["71.67"]
    subtypes up sage: ["72.78"]
    subtypes up ensemble: ["77.78"]
    subtypes down ensemble: ["71.96"]
supplement2:
  source: Supplementary Table 2, from the prose
  rows:
    mdd up: ["74.75"]
supplement4:
  source: Supplementary Table 4, from the prose
  rows:
    mdd up: ["73.37"]
