# Pedestrians in PETS 2009 S2.L1 with simulated events. docs/accuracy.md has the protocol.
model: nano
train_frames: 160
steps: 2000
ema: 0.997
validate_every: 1000
batch_size: 8
augment:
  # People walk on the road in the training frames, and nearer to the camera, on the grass, in the later ones.
  zoom: 1.9
  zoom_out: 1.15
  shift: 0.25
  brightness: 1.8
  tint: 1.6
  crop: [160, 160]
sampling:
  at_frame: 0.3
  late_frame: 0.03
  stale_frame: 0.01
  no_frames: 0.05
  no_events: 0.02
