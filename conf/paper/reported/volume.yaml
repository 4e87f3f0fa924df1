# What Moon and Cho (2024) report, by the name of our table. docs/papers.md explains the keys.
# Our copy is a fragment with no table, no figure, no layer size and no absolute accuracy.
table1:
  source: Table 1
table2: &table2
  source: Table 2
table2_abide2: *table2
table3_4:
  source: Tables 3-4, from the prose
  rows:
    features.volumes.size: ["24"]
    features.segments.length: ["10"]
    model.regions: ["39"]
    cv.folds: ["10"]
table5:
  source: Table 5 and Fig. 2
  says: Its model is about 3.7 points above Covariance FC with GCN.
  others: &not_rebuilt
    CNN Ensemble: []
    ASD-SAEnet: []
    Vision-Transformer: []
    ASD-DiagNet: []
    Contrastive CNN: []
table5_abide2:
  source: Table 5 and Fig. 2
  says: Its model is about 2.1 points above Covariance FC with GCN.
  others: *not_rebuilt
table6:
  source: Table 6, from the prose
  says: >-
    It gives one set of p-values, and our copy names neither their dataset nor their pairs. Its FDR column is lost; the
    derived values are Benjamini-Hochberg on its eight p-values.
  rows:
    covariance_gcn: [3.7 (approximate), "6.58e-8", 2.6e-7 (derived)]
    cnn_lstm: [null, "3.4e-5", 5.4e-5 (derived)]
    cnn_lstm_gcn: [null, "8.4e-3", 8.4e-3 (derived)]
  others:
    CNN Ensemble: [null, "3.5e-9", 2.8e-8 (derived)]
    ASD-SAEnet: [null, "2.2e-6", 5.9e-6 (derived)]
    Vision-Transformer: [null, "1.3e-5", 2.6e-5 (derived)]
    ASD-DiagNet: [null, "4.1e-5", 5.5e-5 (derived)]
    Contrastive CNN: [null, "1.1e-3", 1.3e-3 (derived)]
table6_abide2:
  source: Table 6, from the prose
  says: Its one set of p-values stands in our table for ABIDE I.
  rows:
    covariance_gcn: [2.1 (approximate)]
fig3: &fig3
  source: Fig. 3
  says: Of five models, which our copy does not name, its own has the largest AUC.
fig3_abide2: *fig3
fig4:
  source: Fig. 4
  says: The attention maps of four people differ by age and sex.
fig5:
  source: Fig. 5
  says: Links are stronger in autism than in controls.
fig6:
  source: Fig. 6
ecc:
  source: Section 4.3
  says: Edge-conditioned convolution helps. We cannot identify that section in our copy.
