# The recipe of the shipped `sim` weights; tools/make_weights.py runs it.
# Simulated frames are plentiful, so augmentation is light.
augment:
  zoom: [0.9, 1.06]
  shift: [0.02, 0.04]
  rotate: 1
  colour: 0.1
  drop_cameras: 0.15
  bev_rotate: 8
  bev_flip: [0, 0.5]
# A third of a town's vehicles on the grid are over 44 m away, so the bins go further than the preset's.
model: {depth: [4, 58], bins: 55}
loss: {depth: 0.15, pixels: 0.5, plan: 0.01}
data: {val_split: none, train_split: all}
train: {learning_rate: 2.5e-3, steps: 7000}
