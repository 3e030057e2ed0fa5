# Pedestrians in PETS 2009 S2.L1 with simulated events. docs/accuracy.md has the protocol.
model: nano
train_frames: 160
steps: 1500
batch_size: 8
augment:
  zoom: 1.2
  crop: [160, 128]
sampling:
  late_frame: 0.05
  stale_frame: 0.01
  no_frames: 0.02
  no_events: 0.02
