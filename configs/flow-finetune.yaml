# The paper's fine-tuning: a few thousand steps at a very low rate. Give --weights, whose network is kept.
augment: {crop: [448, 320]}
train: {steps: 5000, optimiser: adamw, learning_rate: 1e-6, schedule: constant, weight_decay: 0}
