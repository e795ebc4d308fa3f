# Real time on two CPU cores. A key that a config leaves out takes this preset's value;
# bev/liftsplat/config.py lists them all.
classes: [vehicle, car, pedestrian, drivable, lane]
grid: {x: [-50, 50], y: [-50, 50], cell: 0.5}
image:
  size: [352, 128]
model:
  network: fast
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  pooling: sparse
  depth: [4, 44]
  bins: 41
data:
  protocol: exact
