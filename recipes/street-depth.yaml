# The bundled demo depth model, narrow so that the package stays small.
model: depth
protocol: hmnet
encoder:
  channels: [32, 32, 48]
steps: 600
batch_size: 8
augment:
  shift: 0
  brightness: 1.2
