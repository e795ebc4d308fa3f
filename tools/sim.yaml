# The recipe of the shipped `sim` weights; tools/train_sim.py runs it.
# Simulated frames are plentiful, so augmentation is light.
augment:
  zoom: [0.9, 1.06]
  shift: [0.02, 0.04]
  rotate: 1
  colour: 0.1
  drop_cameras: 0.15
  bev_rotate: 8
  bev_flip: [0, 0.5]
data: {val_split: none, train_split: all}
train: {learning_rate: 3e-3}
