# The network and the recipe of Dosovitskiy et al. (2015), for Flying Chairs on a GPU. model.network=S is FlowNetS.
model: {network: C, width: 1, batch_norm: false, reach: 20, stride: 2, cosine: false, unit: 20, pyramid: false}
augment:
  crop: [448, 320]
  translate: 0.2
  rotate: 17
  zoom: [0.9, 2.0]
  noise: 0.04
  contrast: [-0.8, 0.4]
  colour: [0.5, 2]
  gamma: [0.7, 1.5]
  brightness: 0.2
  grey: 0
train: {steps: 600000, batch_size: 8, optimiser: adamw, learning_rate: 1e-4, schedule: halving, weight_decay: 0}
