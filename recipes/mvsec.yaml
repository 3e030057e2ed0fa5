# A first depth model for MVSEC.
model: depth
protocol: hmnet
steps: 5000
batch_size: 8
learning_rate: 0.003
ema: 0.999
checkpoint_every: 1000
validate_every: 1000
validation_queries: 1000
augment:
  shift: 0
