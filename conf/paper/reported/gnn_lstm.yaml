# What Tang et al. (2025) report, by the name of our table. docs/papers.md explains the keys.
table1_2:
  source: Tables 1-2 and Methods
  rows:
    machine.system: [Ubuntu 20.04.6]
    machine.cores: [16 (AMD EPYC 9654)]
    machine.device: [NVIDIA GeForce RTX 4090]
    connectivity: [Ledoit-Wolf]
    features.windows.length: ["40"]
    features.windows.step: ["10"]
    model.skip: ["2"]
    train.optimizer: [Adam]
    train.lr: ["0.001"]
    train.lr_factor: ["0.4"]
    train.lr_every: ["20"]
    train.weight_decay: ["0.05"]
    train.batch_size: ["16"]
    train.epochs: ["60"]
    cv.test: ["0.2"]
table3:
  source: Table 3
  says: For the same model and accuracy, its Table 5 gives a sensitivity of 0.6111.
  rows:
    full: ["0.804", "0.824"]
  others:
    Jung 2019 (Pearson, static): ["0.763", "0.792"]
    Liu 2020 (Pearson, static): ["0.768", "0.725"]
    Zheng 2019 (clustering coefficient, static): ["0.7863", "0.8"]
    Zhao 2020 (central moments, dynamic): ["0.81", "0.82"]
    Kang 2023 (Pearson, dynamic): ["0.811", NA]
    Yang 2023 (Pearson, static): ["0.7874", "0.7429"]
    Wang 2024 (generated interactions, static): ["0.8066", NA]
table4:
  source: Table 4
  rows:
    full: ["0.7963", "0.7848"]
  others:
    Deng 2023 (Pearson, dynamic): ["0.7026", NA]
    Ji 2024 (Pearson, dynamic): ["0.7181", "0.7392"]
    Liu 2023 (Pearson, dynamic): ["0.72", NA]
    Hu 2023 (Pearson, dynamic): ["0.7262", NA]
    Yang 2023 (Pearson, dynamic): ["0.8036", "0.7624"]
table5:
  source: Table 5
  says: >-
    It gives no head count; by our arithmetic every row fits a test set of 46 people.
    For the full model its Table 3 gives a sensitivity of 0.824.
  rows:
    gcn: ["0.6957", "0.6522", "0.7143", "0.6818"]
    lstm: ["0.674", "0.4783", "0.7857", "0.5946"]
    plain: ["0.7391", "0.5789", "0.7333", "0.647"]
    skip: ["0.761", "0.6667", "0.7778", "0.7179"]
    pool: ["0.7826", "0.7647", "0.6842", "0.7222"]
    full: ["0.8044", "0.6111", "0.8462", "0.7097"]
table6:
  source: Table 6
  rows:
    gcn: ["0.6774", "0.6468", "0.7026", "0.6735"]
    lstm: ["0.674", "0.6808", "0.7056", "0.693"]
    plain: ["0.7278", "0.6957", "0.7333", "0.714"]
    skip: ["0.7541", "0.6911", "0.7458", "0.7174"]
    pool: ["0.7855", "0.7589", "0.6998", "0.7282"]
    full: ["0.7963", "0.7848", "0.7762", "0.7805"]
fig4: &fig4
  source: Fig. 4
  says: The full model raises the AUC.
fig4_abide2: *fig4
fig5: &fig5
  source: Fig. 5
  says: DG-Pool does best on both datasets.
fig5_abide2: *fig5
fig6:
  source: Fig. 6
  says: Regions 42-55 are more connected in controls, and regions 90-93 differ in autism. It names no atlas.
fig7_11:
  source: Figs. 7-11
  says: >-
    There are 6 states in all, and 3 within each group. Staying in a state is most likely. The groups differ about
    4-fold in going from state 1 to 3, and about 8-fold from 1 to 2.
fig12: &fig12
  source: Fig. 12
  says: Skip length 2 does best on both datasets.
fig12_abide2: *fig12
fig13: &fig13
  source: Fig. 13
  says: A window of 40 frames with step 10 does best on both datasets.
fig13_abide2: *fig13
