# ComBat by site, fitted on the training people of each fold.
method: combat
preserve: []  # columns whose effects must survive, such as [age, sex]
