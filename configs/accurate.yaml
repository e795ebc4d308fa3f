# For a GPU and all of nuScenes, with its lidar: about 17 passes over the training split.
image:
  size: [576, 256]
model:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  frozen_stride: 0
  depth: [2, 62]  # the grid's corners are 70 m away
  bins: 121
  channels: 96
  image_width: 192
  bev_widths: [128, 192, 256, 256]
data:
  protocol: lss
  depth: lidar
augment:
  drop_cameras: 0.1
train: {steps: 30000, batch_size: 16, device_batch: 4, learning_rate: 5e-4, validate_every: 2000}
