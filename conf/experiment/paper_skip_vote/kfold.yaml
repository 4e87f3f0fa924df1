folds: 5
