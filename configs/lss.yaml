# The network and the recipe of Philion and Fidler (2020), with the geometric habits of their code.
image:
  framing: crop
  interpolation: cubic
model:
  network: lss
  backbone: efficientnet-b0
  padding: symmetric  # as the ImageNet tensors and the released checkpoint were trained
  pooling: cumsum
  channels: 64
  stride: 16
data:
  protocol: lss
augment:
  zoom: [0.877, 1.023]
  shift: [0.01, 0.17]
  rotate: 5.4
  colour: 0
  drop_cameras: 1
  bev_rotate: 0
  bev_flip: [0, 0]
loss: {positive_weight: 2.13, dice: 0, depth: 0, pixels: 0, plan: 0}
train: {steps: 300000, optimiser: adamw, learning_rate: 1e-3, schedule: constant, weight_decay: 1e-7}
